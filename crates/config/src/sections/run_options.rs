//! The top-level keys that apply to the run as a whole, and not to one pipeline.

use std::path::Path;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::Deserialize;
use stemloop_core::gate::{Gate, GateCondition};
use stemloop_core::provenance::validate_tags;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_core::run_options::{Resources, RunOptions};

use super::gates::{GateSection, resolve_gates};
use super::sweep::SweepSection;
use crate::error::ConfigError;
use crate::fields::combinators::{OneOrMany, Unparsed};
use crate::fields::names::{AliasName, Identifier, Name};
use crate::fields::numbers::{Integer, PositiveNumber, Priority};
use crate::node::Node;

const DEFAULT_NAME: &str = "experiment";

#[derive(Deserialize, JsonSchema)]
pub struct RunSection {
    /// The name of the run and its model set. Default: the name of this file.
    name: Option<Identifier>,
    /// The experiment files that supply the keys that this one lacks, relative to it. A later one takes precedence.
    pub extends: Option<OneOrMany<Name>>,
    /// Labels for finding the run. They do not affect its ID.
    tags: Option<OneOrMany<Name>>,
    /// Trials that vary `seed`, `data`, `model`, `precision`, `pretrain` or `finetune`.
    pub sweep: Option<SweepSection>,
    /// The conditions that the final models must pass.
    gates: Option<OneOrMany<GateSection>>,
    /// Registers the model set as a new version of this model.
    register: Option<Identifier>,
    /// Registers the model set and assigns it this alias, as in rna@production.
    promote: Option<AliasName>,
    /// The alias that `max_drop` compares with. Default: the value of `promote`.
    champion: Option<AliasName>,
    /// The champion's families that this run's model set may lack.
    retire: Option<OneOrMany<Name>>,
    /// The names of the webhooks to call when the run ends.
    #[schemars(with = "Option<OneOrMany<Identifier>>")]
    notify: Option<Unparsed>,
    /// Which workers the run may use, and how many.
    resources: Option<ResourcesSection>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct ResourcesSection {
    /// Uses only workers that were started with this --pool.
    pool: Option<Name>,
    /// Uses only workers of this device class.
    device_class: Option<Name>,
    /// A run with a higher priority preempts runs with a lower one. Default: 0.
    priority: Option<Priority>,
    /// The maximum number of workers at a time. Default: unlimited.
    max_workers: Option<Integer<usize, 1, 100_000>>,
    /// The device time after which the run stops, in hours. Default: unlimited.
    max_device_hours: Option<PositiveNumber>,
}

impl RunSection {
    /// Returns the name of the run. `path` is that of the experiment file.
    pub fn resolve_name(&self, path: &Path) -> String {
        if let Some(Identifier(name)) = &self.name {
            return name.clone();
        }
        let file_stem = path.file_stem().and_then(|stem| stem.to_str());
        file_stem.filter(|stem| Identifier::is_valid(stem)).unwrap_or(DEFAULT_NAME).to_owned()
    }

    /// Returns the tags in the order of the file, without duplicates.
    pub fn take_tags(&mut self, root: &Node) -> Result<Vec<String>, ConfigError> {
        let tags = self.tags.take().map(|tags| tags.map_items(Name::into_string)).unwrap_or_default();
        let tags: Vec<String> = IndexSet::<String>::from_iter(tags).into_iter().collect();
        validate_tags(&tags).map_err(|error| root.get("tags").create_error(error.to_string()))?;
        Ok(tags)
    }

    pub fn resolve_options(self, root: &Node) -> Result<RunOptions, ConfigError> {
        let promoted_alias = self.promote.map(|AliasName(alias)| alias);
        let target = match (self.register, &promoted_alias) {
            (Some(_), Some(_)) => {
                return Err(root.get("register").create_error("`promote` registers the model too; remove this"));
            }
            (Some(Identifier(model_name)), None) => Some(RegistryTarget::Model(model_name)),
            (None, alias) => alias.clone().map(RegistryTarget::Alias),
        };
        let gates = resolve_gates(self.gates, &root.get("gates"))?;
        let explicit_champion = self.champion.map(|AliasName(alias)| alias);
        let champion = resolve_champion(explicit_champion, promoted_alias.as_ref(), &gates, root)?;
        let retire = self.retire.map(|names| names.map_items(Name::into_string)).unwrap_or_default();
        if !retire.is_empty() && champion.is_none() && promoted_alias.is_none() {
            return Err(root.get("retire").create_error("there is no champion to retire a family of; add `promote`"));
        }
        let notify = self.notify.map_or(Ok(Vec::new()), |Unparsed| read_webhook_names(&root.get("notify")))?;
        let resources = self.resources.unwrap_or_default().resolve();
        Ok(RunOptions { gates, champion, target, notify, resources, retire })
    }
}

impl ResourcesSection {
    fn resolve(self) -> Resources {
        Resources {
            pool: self.pool.map(Name::into_string),
            device_class: self.device_class.map(Name::into_string),
            priority: self.priority.map_or(0, Integer::get),
            max_workers: self.max_workers.map(Integer::get),
            max_device_hours: self.max_device_hours.map(PositiveNumber::get),
        }
    }
}

/// Returns the alias that the `max_drop` gates compare with, or `None` if there is no such gate.
fn resolve_champion(
    explicit_champion: Option<Alias>,
    promoted_alias: Option<&Alias>,
    gates: &[Gate],
    root: &Node,
) -> Result<Option<Alias>, ConfigError> {
    let needs_champion = gates.iter().any(|gate| matches!(gate.condition, GateCondition::MaxDrop(_)));
    match (needs_champion, explicit_champion) {
        (false, None) => Ok(None),
        (false, Some(_)) => Err(root.get("champion").create_error("no gate compares with it; give one `max_drop`")),
        (true, None) if promoted_alias.is_none() => {
            Err(root.get("gates").create_error("`max_drop` needs a champion; add `promote` or `champion: NAME@ALIAS`"))
        }
        (true, champion) => Ok(champion.or_else(|| promoted_alias.cloned())),
    }
}

/// The error does not repeat an invalid value, since that may be the webhook's secret URL.
fn read_webhook_names(node: &Node) -> Result<Vec<String>, ConfigError> {
    let read_name = |item: Node| match item.deserialize() {
        Ok(Identifier(name)) => Ok(name),
        Err(_) => {
            Err(item.create_error("give a webhook's name, not its address; the operator sets that with --webhook"))
        }
    };
    node.list_items().into_iter().map(read_name).collect()
}
