//! Concurrent changes and rollbacks in the model registry, on a real directory.

use std::assert_matches;
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use stemloop_core::Digest;
use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::attempt::RunId;
use stemloop_core::experiment_config::FamilyFilter;
use stemloop_core::lineage::Lineage;
use stemloop_core::model_set::ModelSet;
use stemloop_core::registry_target::Alias;
use stemloop_core::status::Registration;
use stemloop_store::gc::GC_GRACE_PERIOD;
use stemloop_store::registry::{AuditInfo, Promotion};
use stemloop_store::{Error, InvalidConfigError, Store, StoreUrl, layout};
use tempfile::TempDir;

fn create_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::open(StoreUrl::Local(directory.path().into())).unwrap();
    (directory, store)
}

/// Stores a distinct model set for each `index`, with the lineage that its registration needs. Returns its digest.
async fn write_model_set(store: &Store, index: u8) -> Digest {
    let mut fixture: serde_json::Value = serde_json::from_str(include_str!("fixtures/lineage.json")).unwrap();
    let lineage = Lineage {
        model_set_path: layout::get_model_set_path(&index.to_string()),
        run_id: RunId(index.to_string()),
        ..serde_json::from_value(fixture["body"].take()).unwrap()
    };
    let set =
        ModelSet { entries: vec![], pretrain_families: FamilyFilter::Only(vec![index.to_string()]), classifier: None };
    store.write_document(&lineage.model_set_path, &set).await.unwrap();
    store.write_document(&layout::get_lineage_path(set.compute_digest()), &lineage).await.unwrap();
    set.compute_digest()
}

async fn promote_model_set(
    store: &Store,
    index: u8,
    expected_version: Option<Option<u32>>,
    is_by_run: bool,
) -> Result<Registration, Error> {
    let promotion = Promotion {
        model_set_sha256: write_model_set(store, index).await,
        attempt: None,
        target: "rna@live".parse().unwrap(),
        expected_version,
        expected_policy: None,
        is_by_run,
        audit: AuditInfo::now(&index.to_string()),
    };
    store.registry().promote(&promotion).await
}

async fn set_default_policy(store: &Store, model: &str) -> Result<(), Error> {
    let alias = Alias { model: model.into(), name: "live".into() };
    store.registry().set_policy(&alias, Some(&AliasPolicy::default()), &AuditInfo::now("ops")).await
}

async fn collect_garbage(store: &Store) {
    let mut collector = store.scan_garbage(SystemTime::now() + 2 * GC_GRACE_PERIOD, Duration::ZERO).await.unwrap();
    while collector.delete_batch().await.unwrap().is_some() {}
}

#[tokio::test]
async fn concurrent_changes_are_serialized_and_one_conditional_change_wins() {
    let (_directory, store) = create_store();
    let registry = store.registry();
    let results = join_all((0..20).map(|index| promote_model_set(&store, index, None, true))).await;
    let versions: BTreeSet<String> = results.into_iter().map(|result| result.unwrap().version).collect();
    assert_eq!(versions.len(), 20);
    assert_eq!(registry.get_model("rna").await.unwrap().alias_changes.len(), 20);

    let results = join_all((20..30).map(|index| promote_model_set(&store, index, Some(Some(20)), false))).await;
    assert_eq!(results.iter().filter(|result| matches!(result, Err(Error::Conflict(_)))).count(), 9);
    assert_eq!(registry.get_version("rna", "live").await.unwrap().number, 21);

    let alias = "rna@live".parse().unwrap();
    let audits = ["a", "b", "c"].map(AuditInfo::now);
    let results = join_all(audits.iter().map(|audit| registry.roll_back(&alias, 21, audit))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(registry.get_version("rna", "live").await.unwrap().number, 20);

    let expected_model = registry.get_model("rna").await.unwrap();
    collect_garbage(&store).await;
    assert_eq!(store.backend().list(layout::REGISTRY).await.unwrap().len(), 8);
    assert_eq!(registry.get_model("rna").await.unwrap(), expected_model);
}

#[tokio::test]
async fn rollbacks_undo_promotions_in_reverse_order_and_only_a_user_can_undo_one() {
    let (_directory, store) = create_store();
    let registry = store.registry();
    let alias = "rna@live".parse().unwrap();
    let audit = AuditInfo::now("ops");
    for index in [1, 2, 2, 3] {
        promote_model_set(&store, index, None, true).await.unwrap();
    }
    assert_eq!(registry.roll_back(&alias, 3, &audit).await.unwrap().version, "rna@2");
    assert_eq!(registry.roll_back(&alias, 2, &audit).await.unwrap().version, "rna@1");
    assert_matches!(registry.roll_back(&alias, 1, &audit).await, Err(Error::NotFound(_)));
    assert_eq!(promote_model_set(&store, 3, None, true).await.unwrap().alias, None);
    assert_eq!(registry.get_version("rna", "live").await.unwrap().number, 1);
    assert!(promote_model_set(&store, 3, None, false).await.unwrap().alias.is_some());
}

#[tokio::test]
async fn concurrent_first_registrations_that_differ_only_in_case_create_one_model() {
    for _ in 0..10 {
        let (_directory, store) = create_store();
        let names = ["rna", "RNA", "Rna", "rna", "RNA"];
        let results = join_all(names.map(|name| set_default_policy(&store, name))).await;
        let registered_names = store.registry().list_model_names().await.unwrap();
        assert_eq!(registered_names.len(), 1, "{registered_names:?}");
        for (name, result) in names.into_iter().zip(results) {
            if name == registered_names[0] {
                result.unwrap();
            } else {
                assert_matches!(result, Err(Error::InvalidConfig(InvalidConfigError::NameCaseConflict { .. })));
            }
        }
        assert!(store.backend().list(layout::RESERVATIONS).await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_name_reservation_of_a_killed_process_is_garbage_collected() {
    let (_directory, store) = create_store();
    store.backend().put("reservations/rna", "RNA".into()).await.unwrap();
    assert_matches!(set_default_policy(&store, "rna").await, Err(Error::InvalidConfig(_)));
    collect_garbage(&store).await;
    set_default_policy(&store, "rna").await.unwrap();
}
