//! Verification, checkpoints and the journal, on a real directory. The end-to-end tests cover S3.

use std::assert_matches;

use bytes::Bytes;
use stemloop_core::Digest;
use stemloop_core::attempt::RunId;
use stemloop_core::experiment_config::FamilyFilter;
use stemloop_core::model_set::ModelSet;
use stemloop_core::results::History;
use stemloop_core::stage::StageKey;
use stemloop_store::journal::{ActiveRun, ActiveRuns};
use stemloop_store::{Checkpoint, Error, Store, StoreUrl, layout};
use tempfile::TempDir;

fn create_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::open(StoreUrl::Local(directory.path().join("store"))).unwrap();
    (directory, store)
}

async fn replace_in_object(store: &Store, path: &str, old_text: &str, new_text: &str) {
    let text = String::from_utf8(store.backend().get(path).await.unwrap().unwrap().into()).unwrap();
    assert!(text.contains(old_text));
    store.backend().put(path, text.replace(old_text, new_text).into()).await.unwrap();
}

fn create_checkpoint(step: u64) -> Checkpoint {
    Checkpoint { step, best_step: 0, history: History::default(), state: format!("state {step}").into() }
}

fn create_active_runs(run_id: &str) -> ActiveRuns {
    [(RunId(run_id.into()), ActiveRun { submission_id: "s".into(), queue_position: 0, device_class: None })].into()
}

#[tokio::test]
async fn a_read_does_not_create_the_directory() {
    let (directory, store) = create_store();
    assert!(store.read_document::<ModelSet>("models/none.json").await.unwrap().is_none());
    assert!(!directory.path().join("store").exists());
}

#[tokio::test]
async fn a_modified_object_is_corrupt_and_a_later_version_is_unsupported() {
    let (_directory, store) = create_store();
    let digest = store.blobs().put_blob(Bytes::from("weights")).await.unwrap();
    replace_in_object(&store, &layout::get_blob_path(digest), "w", "h").await;
    assert_matches!(store.blobs().get_blob(digest).await, Err(Error::Corrupt { .. }));

    let set =
        ModelSet { entries: vec![], pretrain_families: FamilyFilter::Only(vec!["RFAM".into()]), classifier: None };
    store.write_document("set.json", &set).await.unwrap();
    assert_eq!(store.read_document("set.json").await.unwrap(), Some(set));
    replace_in_object(&store, "set.json", "RFAM", "RFAN").await;
    assert_matches!(store.read_document::<ModelSet>("set.json").await, Err(Error::Corrupt { .. }));
    replace_in_object(&store, "set.json", "\"version\":1", "\"version\":3").await;
    assert_matches!(
        store.read_document::<ModelSet>("set.json").await,
        Err(Error::UnsupportedVersion { version: 3, .. })
    );
}

#[tokio::test]
async fn two_checkpoints_are_retained_and_a_corrupt_one_is_skipped() {
    let (_directory, store) = create_store();
    let checkpoints = store.checkpoints();
    let key = StageKey(Digest::from_content(b"stage"));
    for step in [9, 10, 11] {
        checkpoints.save_checkpoint(key, create_checkpoint(step)).await.unwrap();
    }
    let prefix = layout::get_checkpoint_directory(key);
    assert_eq!(store.backend().list(&prefix).await.unwrap().len(), 4);
    store.backend().put(&format!("{prefix}/000000000012.safetensors"), "no manifest".into()).await.unwrap();
    assert_eq!(checkpoints.find_latest_checkpoint(key, 0).await.unwrap(), Some(create_checkpoint(11)));
    replace_in_object(&store, &format!("{prefix}/000000000011.safetensors"), "state", "stale").await;
    assert_eq!(checkpoints.find_latest_checkpoint(key, 0).await.unwrap(), Some(create_checkpoint(10)));
    assert_eq!(checkpoints.find_latest_checkpoint(key, 10).await.unwrap(), None);
}

#[tokio::test]
async fn a_second_coordinator_recovers_the_runs_and_fences_the_first_permanently() {
    let (_directory, store) = create_store();
    let (mut first, _) = store.open_journal("first".into()).await.unwrap();
    first.append(&create_active_runs("a")).await.unwrap();
    first.check_not_fenced().await.unwrap();
    let (mut second, recovered_runs) = store.open_journal("second".into()).await.unwrap();
    assert_eq!(recovered_runs, create_active_runs("a"));
    assert_matches!(first.check_not_fenced().await, Err(Error::Fenced));
    assert_matches!(first.append(&create_active_runs("a")).await, Err(Error::Fenced));

    // These appends delete the entry with the first coordinator's next number.
    for _ in 0..20 {
        second.append(&create_active_runs("b")).await.unwrap();
    }
    assert_matches!(first.append(&create_active_runs("stale")).await, Err(Error::Fenced));
    assert_eq!(store.open_journal("third".into()).await.unwrap().1, create_active_runs("b"));
}
