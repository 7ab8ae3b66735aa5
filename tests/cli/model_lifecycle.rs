//! The lifecycle of a model, on real processes and a real S3 server.

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use stemloop_core::status::{RunState, RunStatus, RunSummary, WorkerStatus};

use crate::support::{
    S3, TestCluster, TestWorkspace, Webhook, block_on, get_secret, get_stage, list_uncached_stages, wait_until,
};

const COMMON: &str = "tiny.yaml --json --set data.sources=old.csv --set pretrain.pw=16";
const GATED: &str = "--set promote=rna@production --set gates.max_drop=0.2 --set notify=chat --set finetune.steps=160";
const SWEEP: &str =
    "--set name=sweep --set sweep.grid.finetune.lr=[1e-5,3e-3,1e-4] --set finetune.loss=weighted_logistic";

#[test]
fn sweep_retrain_promote_and_roll_back() {
    let (s3, chat) = (S3::start(), Webhook::start("200 OK".into()));
    let hook = format!("--webhook chat=http://{}/{}", chat.address, get_secret("chat"));
    let mut cluster =
        TestCluster::start(TestWorkspace::with_s3(&s3.endpoint()), &format!("--store s3://bucket/team {hook}"));
    split_sample(&cluster.workspace);
    let workers = [cluster.start_worker(), cluster.start_worker()];
    let production = |cluster: &TestCluster| {
        cluster.run_as("eve", "models rna --json").expect(0).json::<Value>()["aliases"]["production"].clone()
    };

    // Two tokens submit at once, and one of them twice.
    let sweeping = format!("submit {COMMON} {GATED} {SWEEP}");
    let mut sweep = cluster.start_as("ann", &format!("{sweeping} --wait --leaderboard board.csv"));
    let routine = cluster.start_as("ci", &format!("submit {COMMON} --wait --set name=routine --set seed=2"));
    let sweep_run = sweep.wait_for_log("submitted run ");
    assert_eq!(cluster.run_as("ann", &sweeping).expect(0).status().run_id.0, sweep_run);
    routine.finish().expect(0);

    // An urgent run preempts the workers, and the coordinator is killed during the sweep.
    sweep.wait_for_log("trial-");
    let log = cluster.start_as("eve", "logs sweep --follow");
    let urgent = "--set name=urgent --set seed=3 --set resources.priority=10 --set pretrain.epochs=10";
    let urgent = cluster.run_as("ci", &format!("submit {COMMON} --wait {urgent}")).expect(0).status();
    assert!(!cluster.run_as("eve", "status sweep --json").expect(0).status().state.is_terminal());
    let pre_empted = format!("is pre-empted for run {}", urgent.run_id);
    assert!(cluster.run_as("eve", "logs sweep").expect(0).stdout.contains(&pre_empted));
    let mut logged = cluster.restart();
    let sweep = sweep.finish().expect(0).status();
    assert!(log.finish().expect(0).stdout.ends_with("the run is done\n"));
    let best_settings = "--set finetune.lr=3e-3 --set finetune.loss=weighted_logistic --set finetune.steps=160";
    let local_run = cluster.workspace.run_stemloop(&format!("run {COMMON} {best_settings}")).expect(0).status();
    let list_model_weights =
        |run: &RunStatus| run.iter_model_stages().map(|stage| stage.weights_sha256).collect::<Vec<_>>();
    assert_eq!(list_model_weights(&sweep), list_model_weights(&local_run));

    // The best trial is in production.
    let best = &sweep.trials[0];
    assert!(best.trial == "trial-2" && best.score > sweep.trials[1].score, "{:?}", sweep.trials);
    assert!(
        cluster.workspace.read("board.csv").starts_with("trial,state,finetune.lr,validation\ntrial-2,done,0.003,0.")
    );
    let lineage: Value = cluster.run_as("eve", "lineage rna@production --json").expect(0).json();
    let actual = [&lineage["trial"], &lineage["submitter"], &lineage["experiment"]["finetune"]["lr"]];
    assert_eq!((production(&cluster), actual), (json!(1), [&json!("trial-2"), &json!("ann"), &json!(0.003)]));

    // New tRNA arrives, and only tRNA is trained again. The default policy is within the noise of this model.
    cluster.workspace.write("policy.yaml", "gates: [{max_drop: 0.2, each_family: true}]");
    cluster.run_as("ops", "policy rna@production --file policy.yaml").expect(0);
    let nightly =
        "--set name=nightly --set pretrain.from=rna@1 --set finetune.lr=3e-3 --set finetune.loss=weighted_logistic";
    let nightly = format!(
        "submit tiny.yaml --json --wait {GATED} {nightly} --set data.sources=[old.csv,new.csv] --git-commit abc123"
    );
    let retrained = cluster.run_as("ci", &nightly).expect(0).status();
    let trained: Vec<&str> =
        list_uncached_stages(&retrained).into_iter().filter(|name| !name.starts_with("cha")).collect();
    assert_eq!(trained, ["prepare", "finetune/tRNA"]);
    let count_records = |name| get_stage(&retrained, name).metrics.valid.unwrap().record_count;
    assert_eq!(count_records("champion/finetune/tRNA"), count_records("challenger/finetune/tRNA"));
    assert!(retrained.gates[0].detail.contains("validation records of rna@1"), "{:?}", retrained.gates);
    assert_eq!(production(&cluster), 2);
    let compared: Value = cluster.run_as("eve", "compare rna@1 rna@2 --json").expect(0).json();
    assert_eq!(
        [&compared["settings"]["parent"], &compared["settings"]["git_commit"][1]],
        [&json!([null, "rna@1"]), &json!("abc123")]
    );
    let f1 = |family: &str| compared["metrics"][format!("finetune/{family} valid.f1")].as_array().unwrap().clone();
    assert!(f1("Vault")[0] == f1("Vault")[1] && f1("tRNA")[0] != f1("tRNA")[1]);

    // A worse model fails its gate.
    let worse =
        format!("submit {COMMON} --wait {GATED} --set name=worse --set finetune.steps=1 --junit j.xml --summary s.md");
    let worse = cluster.run_as("ci", &worse).expect(3).assert_stderr_contains(&["against", "of rna@2"]).status();
    assert_eq!((worse.state, worse.registration, production(&cluster)), (RunState::GateFailed, None, json!(2)));
    let failure_count = worse.gates.iter().filter(|gate| !gate.passed).count() + 1;
    assert!(cluster.workspace.read("j.xml").contains(&format!("failures=\"{failure_count}\"")));
    assert!(cluster.workspace.read("s.md").contains("| FAILED |"));

    // A rollback, which the next retraining does not undo.
    cluster.run_as("ci", "rollback rna@production").expect(4).assert_stderr_contains(&["needs the admin role"]);
    assert_eq!(cluster.run_as("ops", "rollback rna@production").expect(0).stdout, "rna@production is rna@1\n");
    cluster
        .run_as("ops", "rollback rna@production --from 2")
        .expect(1)
        .assert_stderr_contains(&["is at version 1, not version 2"]);
    assert!(
        cluster.run_as("ci", &nightly).expect(5).status().registration.unwrap().note.unwrap().contains("ops rolled")
    );
    assert_eq!(production(&cluster), 1);
    cluster.workspace.write("one.fa", ">one\nGGGGAAAACCCC\n");
    cluster.run_as("eve", "predict --model rna@production --family tRNA one.fa").expect(0);

    // An audit, and a cancelled run.
    let verified: Value = cluster.run_as("ann", "verify rna@2 --json").expect(0).json();
    let rerun =
        cluster.run_as("eve", &format!("status {} --json", verified["run"].as_str().unwrap())).expect(0).status();
    assert!(verified["verified"] == true && list_uncached_stages(&rerun).contains(&"finetune/Vault"));
    let waiting: RunStatus =
        cluster.run_as("ann", &format!("submit {COMMON} --set resources.pool=gpu")).expect(0).status();
    assert!(
        cluster
            .run_as("eve", "status tiny")
            .expect(0)
            .stdout
            .contains("is waiting: no worker in pool gpu is connected")
    );
    cluster
        .run_as("ci", &format!("cancel {}", waiting.run_id))
        .expect(4)
        .assert_stderr_contains(&["only ann or an admin"]);
    assert_eq!(cluster.run_as("ann", "cancel tiny --json").expect(0).status().state, RunState::Cancelled);
    let runs: Vec<RunSummary> = cluster.run_as("eve", "list --json").expect(0).json();
    // Seven runs, of which `nightly` has two attempts.
    assert!(runs.len() == 8 && runs.iter().all(|run| run.state.is_terminal()), "{runs:#?}");
    assert_eq!(cluster.run_as("eve", "workers --json").expect(0).json::<Vec<WorkerStatus>>().len(), 2);

    let calls = wait_until(|| format!("{:?}", chat.bodies()), || Some(chat.bodies()).filter(|calls| calls.len() == 4));
    assert!(calls[0].contains(", as rna@1") && calls[2].contains("gate_failed"), "{calls:?}");
    logged.extend(workers.iter().chain([&cluster.coordinator]).map(|process| process.read_log()));
    let kept = read_all_objects(&s3) + &logged;
    assert!(kept.contains("rna@production") && !kept.contains(&get_secret("")) && !kept.contains("only-for-tests"));
}

fn split_sample(workspace: &TestWorkspace) {
    let table = workspace.run_stemloop("data convert rna.csv.gz --format csv").expect(0).stdout;
    let (header, rows) = table.split_once('\n').unwrap();
    let (new, old): (Vec<_>, Vec<_>) =
        rows.lines().enumerate().partition(|(index, row)| index % 3 == 0 && row.contains(",tRNA,"));
    for (name, rows) in [("new.csv", new), ("old.csv", old)] {
        workspace.write(name, rows.iter().fold(header.to_owned(), |all, (_, row)| all + "\n" + row));
    }
}

fn read_all_objects(s3: &S3) -> String {
    block_on(async {
        let (client, mut all) = (s3.client(), String::new());
        for object in client.list(None).try_collect::<Vec<_>>().await.unwrap() {
            all += &String::from_utf8_lossy(&client.get(&object.location).await.unwrap().bytes().await.unwrap());
        }
        all
    })
}
