//! Pins the formats of the store's own documents. A failure means that existing stores would no longer open, or that
//! earlier releases could not read new objects: restore the serialized name, or add a migration.

use std::assert_matches;

use safetensors::SafeTensors;
use serde_json::Value;
use stemloop_core::Digest;
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::stage::StageKey;

use crate::checkpoints::Manifest;
use crate::documents::{Document, decode_document, encode_document};
use crate::export_file::decode_export_file;
use crate::journal::JournalEntry;
use crate::names::NameEntry;
use crate::pin::Pin;
use crate::registry::RegisteredModel;
use crate::{Error, LoadedModelSet, PreparedData, Store, StoreUrl, layout};

fn assert_round_trip<T: Document>(fixture: &str) -> T {
    let document: T = decode_document(T::FORMAT, fixture.as_bytes()).unwrap();
    assert_eq!(encode_document(&document), fixture, "{}", T::FORMAT);
    document
}

#[test]
fn documents_round_trip_byte_for_byte() {
    assert_round_trip::<JournalEntry>(include_str!("../tests/fixtures/journal.json"));
    assert_round_trip::<Manifest>(include_str!("../tests/fixtures/checkpoint.json"));
    assert_round_trip::<NameEntry>(include_str!("../tests/fixtures/name.json"));
    assert_round_trip::<Pin>(include_str!("../tests/fixtures/pin.json"));
    assert_round_trip::<PreparedData>(include_str!("../tests/fixtures/prepared.json"));
    let model = assert_round_trip::<RegisteredModel>(include_str!("../tests/fixtures/registry.json"));
    assert_eq!(model.find_version("live").unwrap().number, 1);
    assert_eq!(model.deleted_versions[&3].author, "ann");
}

#[test]
fn a_registry_entry_without_attempts_deletions_or_policies_is_readable() {
    let mut envelope: Value = serde_json::from_str(include_str!("../tests/fixtures/registry.json")).unwrap();
    let body = envelope["body"].as_object_mut().unwrap();
    body.retain(|key, _| key != "deleted" && key != "policies");
    body["versions"][0].as_object_mut().unwrap().remove("attempt").unwrap();
    let model: RegisteredModel = serde_json::from_value(envelope["body"].take()).unwrap();
    assert_eq!(model.versions[0].attempt, 1);
}

#[tokio::test]
async fn a_dataset_keeps_its_digest() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(StoreUrl::Local(directory.path().into())).unwrap();
    let digest = store.blobs().put_blob(include_str!("../tests/fixtures/dataset.json").into()).await.unwrap();
    let records = store.datasets().get_dataset(digest).await.unwrap();
    assert_eq!(store.datasets().put_dataset(&Vec::from_iter(&records)).await.unwrap().blob, digest);
}

#[tokio::test]
async fn the_builtin_export_file_is_rewritten_with_the_same_index_and_weights() {
    let original = include_bytes!("../../../models/general-1.safetensors");
    let loaded = LoadedModelSet::load_builtin(crate::BuiltinModel::General1).unwrap();
    let rewritten = loaded.export(false).await.unwrap();
    let get_metadata = |bytes: &[u8]| SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap();
    assert_eq!(get_metadata(&rewritten), get_metadata(original));

    let (set, blobs) = decode_export_file("rewritten".into(), &rewritten).unwrap();
    let model = &set.entries[0].model;
    assert!(blobs.get_blob(model.weights).unwrap() == loaded.get_blob(model.weights).await.unwrap());
    assert!(!loaded.get_training_sequences(&model.trained_on).await.unwrap().is_empty());
    assert_matches!(blobs.get_blob(model.trained_on[0]), Err(Error::NotFound(_)));
}

#[test]
fn paths_are_stable() {
    let digest = Digest::from_content(b"");
    let first = AttemptId { run_id: RunId("tiny-1022692c04ef".into()), number: 1 };
    let second = AttemptId { number: 2, ..first.clone() };
    let ann = "49915e0d7d4b402e3017d010bc1c0e83cac6c797d6c16e66340fe3268693a6a1";
    let cases = [
        (layout::get_blob_path(digest), format!("blobs/{digest}")),
        (layout::get_shard_path(digest, digest), format!("shards/{digest}/{digest}")),
        (layout::get_checkpoint_directory(StageKey(digest)), format!("checkpoints/{digest}")),
        (layout::get_stage_path(StageKey(digest)), format!("stages/{digest}.json")),
        (layout::get_sample_predictions_path(StageKey(digest)), format!("examples/{digest}.json")),
        (layout::get_lineage_path(digest), format!("lineage/{digest}.json")),
        (layout::get_prepared_path(digest, None), format!("prepared/{digest}.json")),
        (layout::get_prepared_path(digest, Some("ann")), format!("prepared/{ann:.28}-{digest}.json")),
        (layout::get_name_entry_path("tiny", "ann"), format!("names/tiny/{ann}.json")),
        (layout::get_model_set_path("tiny"), "models/tiny.json".into()),
        (layout::get_claim_directory(&first.run_id), "attempts/tiny-1022692c04ef".into()),
        (layout::get_job_path(&first), "jobs/tiny-1022692c04ef.json".into()),
        (layout::get_status_path(&second), "runs/tiny-1022692c04ef.2.json".into()),
        (layout::get_log_path(&first), "logs/tiny-1022692c04ef.json".into()),
        (layout::get_report_path(&second), "reports/tiny-1022692c04ef.2.html".into()),
        (layout::get_attempt_lineage_path(&first), "lineage/tiny-1022692c04ef.1.json".into()),
        (layout::get_sequence_path(layout::JOURNAL, 7), "journal/00000000000000000007.json".into()),
        (layout::get_registry_directory("rna"), "registry/rna".into()),
    ];
    for (actual, expected) in cases {
        assert_eq!(actual, expected);
    }
    // Processes of different releases synchronize through these directories.
    assert_eq!([layout::LOCKS, layout::PINS, layout::UPLOADS], ["locks", "pins", "uploads"]);
}
