//! Gate results for model sets with a family classifier.

use stemloop_rna::family_classifier::MIN_FAMILY_SIZE;

use super::*;

/// Returns `set` with a classifier that assigns every sequence of 60 bases to the family `a`.
async fn add_constant_classifier(fixture: &Fixture, set: &ModelSet) -> ModelSet {
    let json = r#"{"format": "stemloop.family-classifier", "version": 1,
        "families": [{"name": "a", "first_length_class": 23, "biases": [1], "motifs": []}]}"#;
    ModelSet { classifier: Some(fixture.store.blobs().put_blob(json.into()).await.unwrap()), ..set.clone() }
}

#[tokio::test]
async fn a_classifier_that_lowers_the_score_fails_although_every_model_is_unchanged() {
    let fixture = Fixture::new().await;
    let champion = fixture.retrain_entry(2, 0.2, &generate_family("a", 100, 60)).await;
    fixture.promote_set(&champion, "rna@production").await;
    let challenger = add_constant_classifier(&fixture, &champion).await;
    let failures = fixture.list_failures(PROMOTE, &challenger).await;
    assert_contains(&failures, "valid.f1 with automatic routing >= champion - 0.02: 0.4000 against 0.8000");
    assert_eq!(failures.lines().count(), 1, "{failures}");

    fixture.promote_set(&challenger, "rna@production").await;
    assert_eq!(fixture.list_failures(PROMOTE, &challenger).await, "");
}

#[tokio::test]
async fn routing_hides_no_regression_of_the_pretrained_model_and_respects_retired_families() {
    let fixture = Fixture::new().await;
    let worse = fixture.retrain_entry(0, 0.1, &generate_family("a", 100, 60)).await;
    let failures = fixture.list_failures(PROMOTE, &add_constant_classifier(&fixture, &worse).await).await;
    assert_contains(&failures, "without a family (up to 100 bases)");
    assert_eq!(failures.lines().count(), 1, "{failures}");

    let mut set = fixture.retrain_entry(2, 1.0, &generate_family("a", 100, 60)).await;
    set.entries.remove(3);
    set.entries[0] = fixture.build_entry(None, 100, 0.8, &generate_family("a", 100, 60)).await;
    fixture.promote_set(&add_constant_classifier(&fixture, &set).await, "rna@production").await;
    set.entries.remove(2);
    assert_eq!(fixture.list_failures(&format!("{PROMOTE}retire: a"), &set).await, "");
}

#[tokio::test]
async fn fixed_records_without_a_family_are_classified() {
    let fixture = Fixture::new().await;
    let mut records = generate_records("", Split::Test, 500..505, 60);
    records.iter_mut().for_each(|record| record.family = None);
    let dataset = fixture.store.datasets().put_dataset(&records.iter().collect::<Vec<_>>()).await.unwrap();
    let mut job = parse_job("gates: {data: fixed.csv, min: 0.5}");
    job.options.gates[0].dataset.as_mut().unwrap().blob = Some(dataset.blob);
    let set = fixture.retrain_entry(2, 0.3, &generate_family("a", 100, 60)).await;
    let results = fixture.evaluate_job(&job, &add_constant_classifier(&fixture, &set).await).await;
    assert_eq!(results[0].detail, "0.3000 over 5 records of fixed.csv");
}

#[tokio::test]
async fn the_classifier_depends_only_on_training_sequences() {
    let fixture = Fixture::new().await;
    let plan_classifier = async |records: &[Record]| {
        let mut set = fixture.retrain_entry(2, 0.8, records).await;
        set.entries.remove(3);
        plan_classified_set(&fixture.store, &parse_job(""), 0, &set).await.unwrap().classifier
    };
    let records = generate_family("a", 100, 60);
    let classifier = plan_classifier(&records).await;
    assert!(classifier.is_some());
    let other_held_out = generate_records("a", Split::Test, 700..720, 60);
    let changed_records = [relabel_records(&records[..10], &[SHIFTED_LABEL]), other_held_out].concat();
    assert_eq!(plan_classifier(&changed_records).await, classifier);
    assert_eq!(plan_classifier(&changed_records[11 - MIN_FAMILY_SIZE..]).await, None);
}
