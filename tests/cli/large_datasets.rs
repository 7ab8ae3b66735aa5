//! Datasets that are stored in shards.

use stemloop_client::{Connection, CoordinatorClient, Token};
use stemloop_store::{Store, StoreUrl, layout};

use crate::support::{block_on, get_secret, list_weights};
use crate::teams::{ACCESS_FILE, SMALL_RUN, start_cluster};

#[test]
fn sharded_dataset_gives_the_same_weights_and_has_the_same_permissions() {
    let cluster = start_cluster(ACCESS_FILE);
    let _worker = cluster.start_worker();
    let workspace = &cluster.workspace;
    let table = workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    let (header, rows) = table.split_once('\n').unwrap();
    // Long IDs make the dataset large without making training slow.
    let padding = "x".repeat((80 << 20) / rows.lines().count());
    let padded_rows: String = rows.lines().map(|row| format!("{padding}{row}\n")).collect();
    workspace.write("padded.csv", format!("{header}\n{padded_rows}"));
    let train = |source: &str| {
        cluster.run_as("ann", &format!("{SMALL_RUN} --set data.sources={source} --wait --json")).expect(0).status()
    };
    let store = Store::open(StoreUrl::Local(workspace.path(".stemloop"))).unwrap();
    let list_shards = || block_on(store.backend().list(layout::SHARDS)).unwrap();

    let expected_weights = list_weights(&train("rna.csv.gz"));
    assert!(list_shards().is_empty());
    assert_eq!(list_weights(&train("padded.csv")), expected_weights);
    let shards = list_shards();
    assert!(shards.len() > 1);

    let can_read_shard = |user: &str| {
        block_on(async {
            let connection = Connection::new(&cluster.address, None, Token::Text(get_secret(user))).unwrap();
            let store = CoordinatorClient::new(connection).open_store().await.unwrap();
            store.backend().get(&shards[0].path).await.is_ok()
        })
    };
    assert_eq!(["ann", "ci"].map(can_read_shard), [true, false]);
}
