//! Gate results for model sets whose scores the test chooses. The datasets, the registry and the plans are real.

mod routing;

use std::ops::Range;

use stemloop_config::{ExperimentFile, PolicyFile};
use stemloop_core::architecture::{Architecture, ModelConfig, OutputActivation};
use stemloop_core::decoding::Decoding;
use stemloop_core::experiment_config::FamilyFilter;
use stemloop_core::lineage::Lineage;
use stemloop_core::metrics::{Metrics, Scores};
use stemloop_core::model_set::ModelSetEntry;
use stemloop_core::pipeline::Pipeline;
use stemloop_core::results::TrainedModel;
use stemloop_core::status::GateStatus;
use stemloop_rna::{Record, Split};
use stemloop_store::registry::{AuditInfo, Promotion};
use stemloop_store::{StoreUrl, layout};
use tempfile::TempDir;

use super::*;
use stemloop_scheduler::policy::gates::Evaluation;

const LABEL: (u32, u32) = (0, 20);
const SHIFTED_LABEL: (u32, u32) = (1, 21);

/// One record per seed, with a random sequence that depends only on the seed and `length`.
fn generate_records(family: &str, split: Split, seeds: Range<u64>, length: usize) -> Vec<Record> {
    let generate_record = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sequence = (0..length).map(|_| b"ACGU"[rng.usize(..4)] as char).collect();
        Record {
            id: format!("{seed}"),
            family: Some(family.into()),
            split: Some(split),
            sequence,
            pairs: Some(vec![LABEL]),
            ..Record::default()
        }
    };
    seeds.map(generate_record).collect()
}

/// 10 training and 6 validation records, with the seeds from `first_seed`.
fn generate_family(family: &str, first_seed: u64, length: usize) -> Vec<Record> {
    let training = generate_records(family, Split::Train, first_seed..first_seed + 10, length);
    [training, generate_records(family, Split::Valid, first_seed + 10..first_seed + 16, length)].concat()
}

fn relabel_records(records: &[Record], pairs: &[(u32, u32)]) -> Vec<Record> {
    records.iter().map(|record| Record { pairs: Some(pairs.to_vec()), ..record.clone() }).collect()
}

/// A store whose `rna@production` has two pre-trained buckets and the families `a` and `b`, all with F1 0.8.
struct Fixture {
    _directory: TempDir,
    store: Store,
    champion: ModelSet,
}

impl Fixture {
    async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let store = Store::open(StoreUrl::Local(directory.path().join("store"))).unwrap();
        let champion = ModelSet { entries: Vec::new(), pretrain_families: FamilyFilter::All, classifier: None };
        let mut fixture = Self { _directory: directory, store, champion };
        let (family_a, family_b) = (generate_family("a", 100, 60), generate_family("b", 200, 60));
        fixture.champion.entries = vec![
            fixture.build_entry(None, 100, 0.8, &[family_a.clone(), family_b.clone()].concat()).await,
            fixture.build_entry(None, 200, 0.8, &generate_family("long", 300, 150)).await,
            fixture.build_entry(Some("a"), 100, 0.8, &family_a).await,
            fixture.build_entry(Some("b"), 100, 0.8, &family_b).await,
        ];
        fixture.promote_set(&fixture.champion, "rna@production").await;
        fixture
    }

    /// The model's threshold holds the F1 that [`Self::score_evaluation`] gives it.
    async fn build_entry(&self, family: Option<&str>, max_length: usize, f1: f32, records: &[Record]) -> ModelSetEntry {
        let dataset = self.store.datasets().put_dataset(&records.iter().collect::<Vec<_>>()).await.unwrap();
        let model = TrainedModel {
            architecture: Architecture {
                network: ModelConfig::compact().into(),
                activation: OutputActivation::PartnerSoftmax,
                constraint: false,
                features: Vec::new(),
            },
            weights: self.store.blobs().put_blob(format!("{family:?} {}", dataset.blob).into()).await.unwrap(),
            decoding: Decoding::from_threshold(f1),
            valid_f1: None,
            trained_on: vec![dataset.blob],
        };
        ModelSetEntry { family: family.map(Into::into), max_length, model }
    }

    async fn set_policy(&self, yaml: Option<&str>) {
        let policy = yaml.map(|yaml| PolicyFile::parse("policy.yaml".as_ref(), yaml).unwrap().policy);
        self.store
            .registry()
            .set_policy(&"rna@production".parse().unwrap(), policy.as_ref(), &AuditInfo::now("ops"))
            .await
            .unwrap();
    }

    async fn promote_set(&self, set: &ModelSet, target: &str) {
        self.store.registry().promote(&self.prepare_promotion(set, target).await).await.unwrap();
    }

    /// Stores `set` with a lineage, and returns an unconditional promotion of it.
    async fn prepare_promotion(&self, set: &ModelSet, target: &str) -> Promotion {
        let job = parse_job("");
        let path = layout::get_model_set_path(&set.compute_digest().to_short_hex());
        self.store.write_document(&path, set).await.unwrap();
        let lineage = Lineage {
            model_set_path: path,
            run_id: job.compute_run_id(),
            trial: None,
            code_version: String::new(),
            numerics: 1,
            device_class: String::new(),
            provenance: job.provenance,
            pipeline: job.pipelines[0].clone(),
            stages: Vec::new(),
        };
        self.store.write_document(&layout::get_lineage_path(set.compute_digest()), &lineage).await.unwrap();
        Promotion {
            model_set_sha256: set.compute_digest(),
            attempt: None,
            target: target.parse().unwrap(),
            expected_version: None,
            expected_policy: None,
            is_by_run: false,
            audit: AuditInfo::now("ops"),
        }
    }

    /// Returns the champion with the entry at `index` retrained on `records`.
    async fn retrain_entry(&self, index: usize, f1: f32, records: &[Record]) -> ModelSet {
        let mut set = self.champion.clone();
        let ModelSetEntry { family, max_length, .. } = &self.champion.entries[index];
        set.entries[index] = self.build_entry(family.as_deref(), *max_length, f1, records).await;
        set
    }

    /// A model scores its F1 on records with the label that it trained on, and 0 on others.
    async fn score_evaluation(&self, Evaluation { model, dataset, .. }: &Evaluation) -> Metrics {
        let learned_pairs = self.store.datasets().get_dataset(model.trained_on[0]).await.unwrap()[0].pairs.clone();
        let records = self.store.datasets().get_dataset(dataset.blob).await.unwrap();
        let match_count = records.iter().filter(|record| record.pairs == learned_pairs).count();
        let f1 = f64::from(model.decoding.threshold) * match_count as f64 / records.len() as f64;
        Metrics {
            test: Some(Scores { record_count: records.len() as u64, f1, ..Scores::default() }),
            ..Metrics::default()
        }
    }

    async fn evaluate_job(&self, job: &Job, challenger: &ModelSet) -> Vec<GateStatus> {
        let plan = plan_gates(&self.store, job, 0, challenger).await.unwrap();
        let get_key = |evaluation: &Evaluation| Digest::from_json(&(&evaluation.model, evaluation.dataset));
        let mut metrics = BTreeMap::new();
        for evaluation in plan.list_evaluations() {
            metrics.insert(get_key(evaluation), self.score_evaluation(evaluation).await);
        }
        plan.evaluate_checks(&|evaluation| metrics[&get_key(evaluation)].clone())
    }

    /// Returns the failed checks of an experiment with the extra keys `yaml`, one per line.
    async fn list_failures(&self, yaml: &str, challenger: &ModelSet) -> String {
        let results = self.evaluate_job(&parse_job(yaml), challenger).await.into_iter();
        results.filter(|result| !result.passed).map(|result| format!("{}: {}\n", result.gate, result.detail)).collect()
    }
}

fn parse_job(yaml: &str) -> Job {
    let text = format!("data: {{sources: a.csv}}\n{yaml}");
    let mut file = ExperimentFile::parse("job.yaml".as_ref(), &text, &[]).unwrap();
    let experiment = file.pipelines.remove(0).experiment;
    let pipeline = Pipeline { experiment, buckets: Vec::new(), pretrain_families: FamilyFilter::All };
    Job { options: file.options, ..Job::from_pipeline("job", pipeline) }
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected `{expected}` in:\n{text}");
}

const PROMOTE: &str = "promote: rna@production\n";

#[tokio::test]
async fn the_default_policy_rejects_a_regression_of_any_served_model() {
    let fixture = Fixture::new().await;
    let cases = [
        (0, generate_family("a", 100, 60), "without a family (up to 100 bases)"),
        (1, generate_family("long", 300, 150), "without a family (from 101 bases)"),
        (3, generate_family("b", 200, 60), "of b (up to 100 bases)"),
    ];
    for (index, records, subject) in cases {
        let similar = fixture.retrain_entry(index, 0.79, &records).await;
        assert_eq!(fixture.list_failures(PROMOTE, &similar).await, "");
        let worse = fixture.retrain_entry(index, 0.7, &records).await;
        let failures = fixture.list_failures(PROMOTE, &worse).await;
        assert_contains(&failures, &format!("policy: valid.f1 {subject} >= champion - 0.02: 0.7000 against 0.8000"));
        assert_eq!(failures.lines().count(), 1, "{failures}");
    }
}

#[tokio::test]
async fn a_job_cannot_weaken_the_policy_with_its_own_gates_or_champion() {
    let fixture = Fixture::new().await;
    let worse = fixture.retrain_entry(2, 0.1, &generate_family("a", 100, 60)).await;
    fixture.promote_set(&worse, "rna@weak").await;
    for yaml in
        ["gates: {min: 0}", "gates: {max_drop: 1, each_family: true}", "gates: {max_drop: 0}\nchampion: rna@weak"]
    {
        assert_contains(&fixture.list_failures(&format!("{PROMOTE}{yaml}"), &worse).await, "policy: valid.f1 of a");
    }
    assert_eq!(fixture.list_failures("promote: rna@staging", &worse).await, "");
}

#[tokio::test]
async fn a_policy_adds_required_gates_and_can_replace_the_default_gate() {
    let fixture = Fixture::new().await;
    let worse = fixture.retrain_entry(2, 0.7, &generate_family("a", 100, 60)).await;
    let cases = [("{min: 0.9}", 2), ("{max_drop: 0.5}", 1), ("{max_drop: 0.2, each_family: true}", 0)];
    for (gate, failure_count) in cases {
        fixture.set_policy(Some(&format!("gates: {gate}"))).await;
        let failures = fixture.list_failures(PROMOTE, &worse).await;
        assert_eq!(failures.lines().count(), failure_count, "{gate}: {failures}");
    }
}

#[tokio::test]
async fn a_promotion_is_stale_if_the_policy_changed_after_its_gates_were_planned() {
    let fixture = Fixture::new().await;
    let challenger = fixture.retrain_entry(2, 0.9, &generate_family("a", 100, 60)).await;
    let plan = plan_gates(&fixture.store, &parse_job(PROMOTE), 0, &challenger).await.unwrap();
    let promotion = Promotion {
        expected_version: Some(plan.alias_version),
        expected_policy: Some(plan.policy),
        ..fixture.prepare_promotion(&challenger, "rna@production").await
    };
    fixture.set_policy(Some("gates: {min: 0.95}")).await;
    assert!(matches!(fixture.store.registry().promote(&promotion).await, Err(stemloop_store::Error::Conflict(_))));
    fixture.set_policy(None).await;
    assert_eq!(fixture.store.registry().promote(&promotion).await.unwrap().version, "rna@2");
}

#[tokio::test]
async fn a_missing_or_renamed_family_fails_unless_it_is_retired() {
    let fixture = Fixture::new().await;
    let mut renamed = fixture.champion.clone();
    renamed.entries[3] = fixture.build_entry(Some("B"), 100, 0.8, &generate_family("B", 200, 60)).await;
    let mut missing = fixture.champion.clone();
    missing.entries.remove(3);
    for challenger in [&renamed, &missing] {
        for yaml in [PROMOTE, "champion: rna@production\ngates: {max_drop: 1}\n"] {
            assert_contains(&fixture.list_failures(yaml, challenger).await, "family `b` has no model");
            assert_contains(&fixture.list_failures(&format!("{yaml}retire: B"), challenger).await, "family `b`");
            assert_eq!(fixture.list_failures(&format!("{yaml}retire: b"), challenger).await, "");
        }
    }
}

#[tokio::test]
async fn a_missing_pretrained_model_or_a_narrower_length_range_fails() {
    let fixture = Fixture::new().await;
    let mut finetuned_only = fixture.champion.clone();
    finetuned_only.entries.drain(..2);
    assert_contains(&fixture.list_failures(PROMOTE, &finetuned_only).await, "there is no pre-trained model");

    let mut job = parse_job(PROMOTE);
    job.pipelines[0].experiment.data.max_length = 100;
    let mut short_only = fixture.champion.clone();
    short_only.entries.remove(1);
    let coverage = fixture.evaluate_job(&job, &short_only).await.pop().unwrap();
    assert!(!coverage.passed);
    assert_contains(&coverage.detail, "trained on 150 to 150 bases, and its replacement only on 1 to 100");
}

#[tokio::test]
async fn corrupt_labels_fail_whether_or_not_the_challenger_learns_them() {
    let fixture = Fixture::new().await;
    let records = generate_family("a", 100, 60);
    let shifted = relabel_records(&records, &[SHIFTED_LABEL]);
    let learned = fixture.retrain_entry(2, 1.0, &shifted).await;
    let failures = fixture.list_failures(PROMOTE, &learned).await;
    assert_contains(&failures, "1.0000 against 0.0000 of rna@1, over 6 records");
    assert_contains(&failures, "0.0000 against 0.8000 of rna@1, over 6 validation records of rna@1");

    let unlearned = fixture.retrain_entry(2, 0.8, &[&records[..1], &shifted[1..]].concat()).await;
    assert_contains(&fixture.list_failures(PROMOTE, &unlearned).await, "the run's labels appear corrupt");
}

#[tokio::test]
async fn labels_without_pairs_pass_no_gate() {
    let fixture = Fixture::new().await;
    let unpaired = fixture.retrain_entry(2, 1.0, &relabel_records(&generate_family("a", 100, 60), &[])).await;
    for yaml in [PROMOTE, "gates: {min: 0, family: a}", "promote: new@live\ngates: {max_drop: 1, each_family: true}"] {
        assert_contains(&fixture.list_failures(yaml, &unpaired).await, "0 records (excluded: 6 without a base pair)");
    }
}

#[tokio::test]
async fn too_few_records_fail_unless_the_model_is_unchanged() {
    let fixture = Fixture::new().await;
    let records = generate_family("a", 100, 60);
    // Copies of one record count once.
    let small = fixture.retrain_entry(2, 1.0, &[&records[..14], &records[13..14], &records[13..14]].concat()).await;
    assert_contains(
        &fixture.list_failures(PROMOTE, &small).await,
        "too few records: 4 records, and `min_records` is 5",
    );
    assert_contains(&fixture.list_failures("gates: {min: 0, each_family: true}", &small).await, "too few records");
    assert_eq!(fixture.list_failures("gates: {min: 0, each_family: true, min_records: 4}", &small).await, "");
    fixture.promote_set(&small, "rna@production").await;
    assert_eq!(fixture.list_failures(PROMOTE, &small).await, "");
}

#[tokio::test]
async fn near_duplicates_of_either_training_set_are_excluded() {
    let fixture = Fixture::new().await;
    let mutate_record = |record: &Record, split| Record {
        sequence: format!("{}N{}", &record.sequence[..30], &record.sequence[31..]),
        split: Some(split),
        ..record.clone()
    };
    let old_records = generate_family("a", 100, 60);
    let mut records = generate_family("a", 400, 60);
    records.extend([mutate_record(&old_records[0], Split::Valid), mutate_record(&old_records[15], Split::Train)]);
    let results = fixture.evaluate_job(&parse_job(PROMOTE), &fixture.retrain_entry(2, 0.8, &records).await).await;
    assert!(results.iter().all(|result| result.passed), "{results:?}");
    assert_contains(&results[0].detail, "over 6 records (excluded: 1 with a near-duplicate in training)");
    assert_contains(&results[0].detail, "over 5 validation records of rna@1 (excluded: 1 with a near-duplicate");

    records.extend(old_records[10..].iter().map(|record| mutate_record(record, Split::Train)));
    let memorized = fixture.retrain_entry(2, 1.0, &records).await;
    assert_contains(
        &fixture.list_failures(PROMOTE, &memorized).await,
        "too few records: 0 validation records of rna@1",
    );
}

#[tokio::test]
async fn a_fixed_dataset_is_routed_by_family_and_length() {
    let fixture = Fixture::new().await;
    let records = [generate_records("a", Split::Test, 500..505, 60), generate_records("c", Split::Test, 600..605, 150)];
    let dataset = fixture.store.datasets().put_dataset(&records.iter().flatten().collect::<Vec<_>>()).await.unwrap();
    let mut job = parse_job("champion: rna@production\ngates: {data: fixed.csv, min: 0.5, max_drop: 0.1}");
    job.options.gates.iter_mut().for_each(|gate| gate.dataset.as_mut().unwrap().blob = Some(dataset.blob));
    let challenger = fixture.retrain_entry(2, 0.4, &generate_family("a", 100, 60)).await;
    let results = fixture.evaluate_job(&job, &challenger).await;
    let actual: Vec<_> = results.iter().map(|result| (&*result.gate, result.passed, &*result.detail)).collect();
    let expected = [
        ("f1 on fixed.csv >= 0.5", true, "0.6000 over 10 records of fixed.csv"),
        ("f1 on fixed.csv >= champion - 0.1", false, "0.6000 against 0.8000 of rna@1, over 10 records of fixed.csv"),
    ];
    assert_eq!(actual, expected);
}
