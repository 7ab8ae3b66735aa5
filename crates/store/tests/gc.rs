//! The synchronization between `gc` and writers, on a real directory.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use stemloop_rna::Record;
use stemloop_store::gc::GC_GRACE_PERIOD;
use stemloop_store::{Backend, Error, ObjectMeta, Store, StoreUrl, layout};
use tempfile::TempDir;

fn create_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::open(StoreUrl::Local(directory.path().into())).unwrap();
    (directory, store)
}

fn age_object(directory: &TempDir, path: &str, age: Duration) {
    File::open(directory.path().join(path)).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

#[tokio::test]
async fn an_unreferenced_blob_is_deleted_only_if_it_is_old_and_not_written_again() {
    let (directory, store) = create_store();
    let mut paths = Vec::new();
    for content in ["recent", "old", "rewritten"] {
        paths.push(layout::get_blob_path(store.blobs().put_blob(Bytes::from(content)).await.unwrap()));
    }
    for path in &paths[1..] {
        age_object(&directory, path, 2 * GC_GRACE_PERIOD);
    }
    let mut collector = store.scan_garbage(SystemTime::now(), Duration::ZERO).await.unwrap();
    let candidates: BTreeSet<String> = collector.list_candidates().into_iter().map(|object| object.path).collect();
    assert_eq!(candidates, paths[1..].iter().cloned().collect());

    store.blobs().put_blob(Bytes::from("rewritten")).await.unwrap();
    while collector.delete_batch().await.unwrap().is_some() {}
    assert_eq!(paths.iter().map(|path| directory.path().join(path).exists()).collect::<Vec<_>>(), [true, false, true]);
    assert!(store.backend().list(layout::LOCKS).await.unwrap().is_empty());
}

#[tokio::test]
async fn shards_are_kept_and_deleted_with_their_dataset() {
    let (directory, store) = create_store();
    let create_record = |index: usize| Record { id: index.to_string().repeat(9 << 20), ..Record::default() };
    let records: Vec<Record> = (0..3).map(create_record).collect();
    let dataset = store.datasets().put_dataset(&Vec::from_iter(&records)).await.unwrap().blob;
    assert!(store.datasets().get_dataset(dataset).await.unwrap() == records);
    let shards = store.backend().list(layout::SHARDS).await.unwrap();
    assert_eq!(shards.len(), 2);

    let count_candidates =
        async || store.scan_garbage(SystemTime::now(), Duration::ZERO).await.unwrap().list_candidates().len();
    shards.iter().for_each(|shard| age_object(&directory, &shard.path, 2 * GC_GRACE_PERIOD));
    assert_eq!(count_candidates().await, 0);
    age_object(&directory, &layout::get_blob_path(dataset), 2 * GC_GRACE_PERIOD);
    assert_eq!(count_candidates().await, 3);
}

#[tokio::test]
async fn a_write_waits_for_a_deletion_in_progress_and_is_repeated_if_that_removed_it() {
    let (_directory, store) = create_store();
    let content = Bytes::from("weights");
    let path = layout::get_blob_path(stemloop_core::Digest::from_content(&content));
    store.backend().put("locks/gc", Bytes::new()).await.unwrap();
    let deletion = async {
        while store.backend().get(&path).await.unwrap().is_none() {
            tokio::task::yield_now().await;
        }
        // A writer that does not wait would return during this delay.
        tokio::time::sleep(Duration::from_millis(200)).await;
        store.backend().delete(&path).await.unwrap();
        store.backend().delete("locks/gc").await.unwrap();
    };
    let (digest, ()) = tokio::join!(store.blobs().put_blob(content.clone()), deletion);
    assert_eq!(store.blobs().get_blob(digest.unwrap()).await.unwrap(), content);
}

#[tokio::test]
async fn the_lock_of_a_killed_process_expires() {
    let (directory, store) = create_store();
    store.backend().put("locks/killed", Bytes::new()).await.unwrap();
    age_object(&directory, "locks/killed", Duration::from_mins(1));
    let digest = store.blobs().put_blob(Bytes::from("weights")).await.unwrap();
    assert!(store.blobs().verify_blob(digest).await.unwrap());
}

/// Rejects every write for as long as a report exists.
struct FullBackend(Store);

#[async_trait::async_trait]
impl Backend for FullBackend {
    async fn get(&self, path: &str) -> Result<Option<Bytes>, Error> {
        self.0.backend().get(path).await
    }

    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), Error> {
        if !self.list(layout::REPORTS).await?.is_empty() {
            return Err(Error::storage_full(path));
        }
        self.0.backend().put(path, bytes).await
    }

    async fn list(&self, directory: &str) -> Result<Vec<ObjectMeta>, Error> {
        self.0.backend().list(directory).await
    }

    async fn delete(&self, path: &str) -> Result<(), Error> {
        self.0.backend().delete(path).await
    }
}

#[tokio::test]
async fn a_store_with_no_space_for_the_lock_is_still_collected() {
    let (_directory, store) = create_store();
    let digest = store.blobs().put_blob(Bytes::from("unreferenced")).await.unwrap();
    store.backend().put("reports/expired.html", Bytes::from("report")).await.unwrap();
    let full_store = Store::with_backend(Arc::new(FullBackend(store.clone())), store.url().clone());
    let later = SystemTime::now() + 2 * GC_GRACE_PERIOD;
    let mut collector = full_store.scan_garbage(later, Duration::ZERO).await.unwrap();
    while collector.delete_batch().await.unwrap().is_some() {}
    assert_eq!(store.backend().get(&layout::get_blob_path(digest)).await.unwrap(), None);
}

/// The coordinator spawns these futures, and a closure in a generic function can make one lose `Send` unnoticed.
#[test]
fn futures_are_send() {
    fn assert_send(_: impl Send) {}
    let (_directory, store) = create_store();
    let audit = stemloop_store::registry::AuditInfo::now("ops");
    let alias = "rna@live".parse().unwrap();
    assert_send(store.deleter().delete_attempts(&[]));
    assert_send(store.deleter().delete_model("rna@1", &audit));
    assert_send(store.registry().roll_back(&alias, 1, &audit));
    assert_send(store.load_lineage(&stemloop_store::ModelRef::Builtin(stemloop_store::BuiltinModel::LATEST)));
    assert_send(store.open_journal(String::new()));
    assert_send(store.check_health());
    assert_send(store.blobs().put_blob(Bytes::new()));
    assert_send(store.datasets().get_training_sequences(&[]));
    assert_send(stemloop_store::CompletedRunIndex::default().list_summaries(store.runs()));
}
