//! Expands one gate into its checks.

use std::collections::BTreeSet;

use stemloop_core::gate::{Gate, GateCondition, GateScope};

use super::Planner;
use super::error::PlanError;
use super::routes::{Route, ServedSet};
use super::samples::{RecordSource, Selection};
use stemloop_scheduler::policy::gates::{Check, Condition};

/// The routes whose records one check pools, with the subject for its name.
type RouteGroup<'a> = (String, Vec<Route<'a>>);

impl<'a> Planner<'a> {
    /// Returns at least one check for `gate`.
    pub(super) async fn plan_checks(&self, gate: &'a Gate) -> Result<Vec<Check>, PlanError> {
        let source = match &gate.dataset {
            None => RecordSource::Challenger(gate.metric.split),
            Some(dataset) => {
                let blob = dataset.blob.ok_or_else(|| PlanError::MissingDataset(dataset.name.clone()))?;
                RecordSource::Fixed { name: &dataset.name, blob }
            }
        };
        let mut checks = Vec::new();
        for (subject, routes) in self.group_routes(gate, source) {
            let conditions = match self.find_unserved_route(gate, &routes) {
                Some(route) => {
                    vec![create_decided_condition(
                        false,
                        format!("the run has no model for sequences{}", route.format_subject()),
                    )]
                }
                None => self.plan_conditions(gate, source, routes).await?,
            };
            checks.push(Check { name: gate.format_name(&subject), conditions });
        }
        Ok(checks)
    }

    /// Lists the routes that an overall gate pools: the families of a fixed dataset, or those of the final models.
    fn list_final_routes(&self, source: RecordSource<'a>) -> Vec<Route<'a>> {
        let families: BTreeSet<Option<&str>> = match source {
            RecordSource::Fixed { blob, .. } => {
                self.corpus.get_dataset(blob).iter().map(|record| record.family.as_deref()).collect()
            }
            _ => self.challenger.list_families().into_iter().map(Some).collect(),
        };
        let create_route = |family: Option<&'a str>| match family {
            None if self.has_classifier() => Route::with_classifier(),
            _ => Route::new(family),
        };
        if families.is_empty() { vec![Route::new(None)] } else { families.into_iter().map(create_route).collect() }
    }

    fn has_classifier(&self) -> bool {
        self.list_sets().any(|served| served.classifier.is_some())
    }

    fn group_routes(&self, gate: &'a Gate, source: RecordSource<'a>) -> Vec<RouteGroup<'a>> {
        let create_single_route_group = |route: Route<'a>| (route.format_subject(), vec![route]);
        let mut routes = match &gate.scope {
            GateScope::Family(family) => vec![Route::new(Some(family))],
            GateScope::Overall | GateScope::EachFamily => self.list_final_routes(source),
        };
        let is_finetuned = routes[0].family.is_some();
        let champion = self.champion.filter(|_| gate.dataset.is_none());
        let mut groups = Vec::new();
        if gate.scope == GateScope::Overall {
            groups.push((String::new(), std::mem::take(&mut routes)));
        }
        let Some(champion) = champion else {
            return groups.into_iter().chain(routes.into_iter().map(create_single_route_group)).collect();
        };
        // The pooled check already covers a set that has one bucket and no families.
        let is_pooled = gate.scope == GateScope::Overall && !is_finetuned && champion.list_buckets(None).len() == 1;
        let serves_unspecified_family = champion.has_entry(None) || self.challenger.has_entry(None);
        if gate.protects_served_models()
            && serves_unspecified_family
            && !is_pooled
            && (is_finetuned || routes.is_empty())
        {
            routes.push(Route::new(None));
        }
        groups.extend(
            routes.into_iter().flat_map(|route| self.split_route(champion, route)).map(create_single_route_group),
        );
        // The route without a family still checks the pre-trained model on its own, since it serves every family that
        // the held-out records lack.
        if gate.protects_served_models() && self.has_classifier() {
            groups.push(create_single_route_group(Route::with_classifier()));
        }
        groups
    }

    /// Splits `route` into the champion's length buckets. It omits a family's bucket that both sets serve with their
    /// pre-trained model, which the route without a family covers.
    fn split_route(&self, champion: &ServedSet, route: Route<'a>) -> Vec<Route<'a>> {
        let buckets = champion.list_buckets(route.family).into_iter().map(|(bucket, _)| bucket);
        let buckets: Vec<Route> = buckets
            .filter(|bucket| champion.has_dedicated_entry(bucket) || self.challenger.has_dedicated_entry(bucket))
            .collect();
        if buckets.is_empty() { vec![route] } else { buckets }
    }

    fn find_unserved_route<'r>(&self, gate: &Gate, routes: &'r [Route<'a>]) -> Option<&'r Route<'a>> {
        routes.iter().find(|route| match gate.scope {
            GateScope::Family(_) => !self.challenger.has_entry(route.family),
            GateScope::Overall | GateScope::EachFamily => self.challenger.list_serving_entries(route.family).is_empty(),
        })
    }

    async fn plan_conditions(
        &self,
        gate: &Gate,
        source: RecordSource<'a>,
        mut routes: Vec<Route<'a>>,
    ) -> Result<Vec<Condition>, PlanError> {
        let max_drop = match gate.condition {
            GateCondition::MaxDrop(max_drop) => max_drop,
            GateCondition::Min(minimum) => {
                let selection = self.select_records(source, &routes);
                if let Some(failure) = check_record_count(gate, &selection) {
                    return Ok(vec![failure]);
                }
                let sample = self.build_sample(&selection).await?;
                return Ok(vec![Condition::Minimum { metric: gate.metric.name, minimum, sample }]);
            }
        };
        let Some(champion) = self.champion else {
            return Ok(vec![self.check_labels(gate, source, &routes, "there is no champion yet")]);
        };
        let is_compared = |route: &Route| !champion.list_serving_entries(route.family).is_empty();
        if !routes.iter().any(is_compared) {
            return Ok(vec![self.check_labels(gate, source, &routes, &format!("{} has no model", champion.name))]);
        }
        routes.retain(is_compared);
        if routes.iter().all(|route| self.challenger.serves_identically(champion, route)) {
            return Ok(vec![create_decided_condition(
                true,
                format!("the same weights and decoding as {}", champion.name),
            )]);
        }
        self.plan_comparison(gate, max_drop, champion, source, &routes).await
    }

    /// Compares both sets on `source` and, unless that is a fixed dataset, on the champion's validation records.
    async fn plan_comparison(
        &self,
        gate: &Gate,
        max_drop: f64,
        champion: &'a ServedSet,
        source: RecordSource<'a>,
        routes: &[Route<'a>],
    ) -> Result<Vec<Condition>, PlanError> {
        let mut selections = vec![self.select_records(source, routes)];
        if gate.dataset.is_none() {
            let selection = self.select_records(RecordSource::Champion(champion), routes);
            // The champion need not have records of a family that is new in this run.
            let is_required = routes.iter().any(|route| champion.has_dedicated_entry(route));
            if is_required || check_record_count(gate, &selection).is_none() {
                selections.push(selection);
            }
        }
        if let Some(failure) = selections.iter().find_map(|selection| check_record_count(gate, selection)) {
            return Ok(vec![failure]);
        }
        let mut samples = Vec::new();
        for selection in &selections {
            samples.push(self.build_sample(selection).await?);
        }
        let label_condition =
            samples.as_array().map(|[challenger_sample, champion_sample]| Condition::ConsistentLabels {
                max_drop,
                challenger_labels: challenger_sample.challenger.clone(),
                champion_labels: champion_sample.challenger.clone(),
            });
        let metric = gate.metric.name;
        let compare_sample = |sample| Condition::MaxDrop { metric, max_drop, champion: champion.name.clone(), sample };
        Ok(samples.into_iter().map(compare_sample).chain(label_condition).collect())
    }

    /// With nothing to compare with, `max_drop` requires only labels that a later comparison can use.
    fn check_labels(&self, gate: &Gate, source: RecordSource<'a>, routes: &[Route<'a>], reason: &str) -> Condition {
        let selection = self.select_records(source, routes);
        let has_only_unpaired_labels = selection.count_records() == 0 && selection.unpaired_count > 0;
        let failure = if has_only_unpaired_labels {
            check_record_count(gate, &selection)
        } else {
            check_record_count(gate, &self.select_records(source, &self.list_final_routes(source)))
        };
        failure
            .unwrap_or_else(|| create_decided_condition(true, format!("{}; {reason}", selection.format_description())))
    }
}

/// Returns a failed condition if `selection` has fewer records than `gate` requires.
fn check_record_count(gate: &Gate, selection: &Selection) -> Option<Condition> {
    let min_records = gate.get_min_records();
    (selection.count_records() < min_records).then(|| {
        create_decided_condition(
            false,
            format!("too few records: {}, and `min_records` is {min_records}", selection.format_description()),
        )
    })
}

fn create_decided_condition(passed: bool, detail: String) -> Condition {
    Condition::Decided { passed, detail }
}
