//! `stemloop predict --distributed`, with a real coordinator and real workers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use object_store::ObjectStoreExt;
use rustix::process::Signal;
use stemloop_client::{Connection, CoordinatorClient, Token};
use stemloop_core::status::{RunState, RunStatus, RunSummary};
use stemloop_store::{Backend, layout};

use crate::records::age_files;
use crate::support::{S3, TestCluster, TestWorkspace, block_on, get_secret, get_stage, wait_until};

/// Returns `count` random sequences of 10 to 24 bases.
fn generate_fasta(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    let format_record = |index| {
        let sequence: String = (0..rng.usize(10..25)).map(|_| b"ACGU"[rng.usize(..4)] as char).collect();
        format!(">s{index}\n{sequence}\n")
    };
    (0..count).map(format_record).collect()
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Lists the prediction objects of `ann`.
fn list_objects(cluster: &TestCluster) -> Vec<PathBuf> {
    list_files(&cluster.workspace.path(".stemloop").join(layout::get_prediction_directory("ann")))
}

fn list_outputs(cluster: &TestCluster) -> Vec<PathBuf> {
    let is_output = |path: &PathBuf| path.extension().is_some_and(|extension| extension.len() == 32);
    list_objects(cluster).into_iter().filter(is_output).collect()
}

fn get_latest_status(cluster: &TestCluster) -> RunStatus {
    cluster.run_as("eve", "status --json").expect(0).status()
}

fn wait_for_state(cluster: &TestCluster, state: RunState) -> RunStatus {
    wait_until(
        || format!("the run to be {state}"),
        || Some(get_latest_status(cluster)).filter(|run| run.state == state),
    )
}

#[test]
fn output_equals_a_local_prediction_after_a_killed_worker_and_a_coordinator_restart() {
    let mut cluster = TestCluster::start(TestWorkspace::new(), "");
    cluster.workspace.write("many.fa", generate_fasta(3100));
    let mut client = cluster.start_as("ann", "predict many.fa --distributed --output out.dbn");
    client.wait_for_log("submitted run ");
    let mut killed_worker = cluster.start_worker();
    wait_until(|| client.read_log(), || list_outputs(&cluster).pop());
    killed_worker.signal(Signal::KILL);
    wait_for_state(&cluster, RunState::Waiting);
    assert!(cluster.run_as("eve", "logs predict").expect(0).stdout.contains("which is queued again"));
    assert!(!cluster.workspace.path("out.dbn").exists());
    cluster.restart();
    let _workers = [cluster.start_worker(), cluster.start_as("pool", "worker --threads 1 --relay-store")];
    client.finish().expect(0);
    let expected = cluster.workspace.run_stemloop("predict many.fa").expect(0).stdout;
    assert!(cluster.workspace.read("out.dbn") == expected && expected.contains('('));

    let run = get_latest_status(&cluster);
    let stage = get_stage(&run, "predict");
    assert_eq!((run.state, stage.steps, stage.planned_steps, stage.sequences), (RunState::Done, 4, 4, 3100));
    assert!(stage.sequences_by_worker.values().sum::<u64>() < 3100, "the finished shard is not computed again");
    let summaries: Vec<RunSummary> = cluster.run_as("eve", "list --json").expect(0).json();
    assert_eq!(summaries, [run.to_summary()]);

    std::fs::write(&list_outputs(&cluster)[0], "corrupt").unwrap();
    assert!(cluster.run_as("ann", "predict many.fa --distributed").expect(0).stdout == expected);
    assert_every_format_matches(&cluster);
}

fn assert_every_format_matches(cluster: &TestCluster) {
    cluster.workspace.write(
        "few.csv",
        "id,sequence,structure\n=one,GGGGAAAACCCCNN,..............\n\"t,wo\",GCGCUUCGGCGC,(..........)\n",
    );
    let predict =
        |arguments: &str| cluster.run_as("ann", &format!("predict few.csv --threshold 0.1 {arguments}")).expect(0);
    for format in ["dbn", "ct", "bpseq", "csv", "jsonl", "probabilities"] {
        let expected = predict(&format!("--format {format}")).stdout;
        assert_eq!(predict(&format!("--format {format} --distributed")).stdout, expected);
    }
    cluster.workspace.write("constrained.fa", ">a\nGGGGAAAACCCC\nx...........\n");
    let constrained = cluster.run_as("ann", "predict constrained.fa -C --distributed").expect(0).stdout;
    assert_eq!(constrained, cluster.workspace.run_stemloop("predict constrained.fa -C").expect(0).stdout);
    assert!(constrained.contains("CCCC\n."), "{constrained}");

    let read_drawings = |directory: &str, mode: &str| -> BTreeMap<_, _> {
        predict(&format!("--format svg --output-dir {directory} {mode}"));
        let files = list_files(&cluster.workspace.path(directory)).into_iter();
        files.map(|path| (path.file_name().unwrap().to_owned(), std::fs::read(path).unwrap())).collect()
    };
    let expected = read_drawings("local", "");
    assert!(expected.len() == 2 && read_drawings("distributed", "--distributed") == expected);
}

#[test]
fn interrupt_cancels_the_run_and_the_run_of_a_killed_client_completes_until_gc_deletes_it() {
    const PREDICT: &str = "predict few.fa --distributed --output out.dbn";
    let cluster = TestCluster::start(TestWorkspace::new(), "");
    cluster.workspace.write("few.fa", generate_fasta(3));
    cluster.workspace.write("out.dbn", "previous");
    let mut client = cluster.start_as("ann", PREDICT);
    client.wait_for_log("waiting: no worker is connected");
    client.signal(Signal::INT);
    client.finish().expect(130);
    wait_for_state(&cluster, RunState::Cancelled);
    assert_eq!(cluster.workspace.read("out.dbn"), "previous");

    let mut client = cluster.start_as("ann", PREDICT);
    client.wait_for_log("submitted run ");
    drop(client);
    let store_directory = cluster.workspace.path(".stemloop");
    age_files(&store_directory, 2);
    cluster.workspace.run_stemloop("gc").expect(0);
    assert_eq!(list_objects(&cluster).len(), 3, "the inputs of an active run are kept");
    let _worker = cluster.start_worker();
    wait_for_state(&cluster, RunState::Done);
    cluster.run_as("ann", PREDICT).expect(0);
    assert!(get_stage(&get_latest_status(&cluster), "predict").cached);
    assert_eq!(cluster.workspace.read("out.dbn").lines().count(), 9);
    assert_objects_are_private(&cluster);

    cluster.workspace.run_stemloop("gc").expect(0);
    assert_eq!(list_objects(&cluster).len(), 4);
    age_files(&store_directory, 2);
    cluster.workspace.run_stemloop("gc").expect(0);
    assert_eq!(list_objects(&cluster), [""; 0].map(PathBuf::from));
    assert_eq!(get_latest_status(&cluster).state, RunState::Done);
}

fn assert_objects_are_private(cluster: &TestCluster) {
    cluster.run_as("eve", "predict few.fa --distributed").expect(4);
    let directory = layout::get_prediction_directory("ann");
    let path = format!("{directory}/{}", list_outputs(cluster)[0].file_name().unwrap().display());
    for (user, is_allowed) in [("ann", true), ("ops", true), ("ci", false), ("eve", false)] {
        block_on(async {
            let connection = Connection::new(&cluster.address, None, Token::Text(get_secret(user))).unwrap();
            let client = CoordinatorClient::new(connection);
            assert_eq!(client.get(&path).await.is_ok(), is_allowed, "{user}");
            assert_eq!(client.put(&format!("{directory}/new"), "text".into()).await.is_ok(), is_allowed, "{user}");
            assert_eq!(client.list(layout::PREDICTIONS).await.is_ok(), user == "ops", "{user}");
        });
    }
    std::fs::remove_file(cluster.workspace.path(&format!(".stemloop/{directory}/new"))).unwrap();
}

#[test]
fn invalid_arguments_and_inputs_are_rejected_before_a_run_starts() {
    let cluster = TestCluster::start(TestWorkspace::new(), "");
    cluster.workspace.write("few.fa", generate_fasta(3));
    cluster.workspace.write("bad.fa", generate_fasta(3) + ">bad\nGGG123!\n");
    let cases = [
        ("bad.fa --distributed", "bad.fa"),
        ("few.fa --distributed --family tRNA", "no model for family `tRNA`"),
        ("few.fa --distributed --output missing/out.dbn", "its directory does not exist"),
        ("few.fa --distributed --output out.csv", "another --format"),
        ("few.fa --distributed --output s3://bucket/", "s3://bucket/key"),
        ("few.fa --distributed --output-dir s3://bucket/drawings", "a local directory"),
        ("few.fa --pool gpu", "--distributed"),
    ];
    for (arguments, expected) in cases {
        cluster.run_as("ann", &format!("predict {arguments}")).expect(2).assert_stderr_contains(&[expected]);
    }
    assert_eq!(cluster.run_as("eve", "list --json").expect(0).json::<Vec<RunSummary>>(), []);
}

#[test]
fn input_store_and_output_can_be_in_s3() {
    let s3 = S3::start();
    let cluster = TestCluster::start(TestWorkspace::with_s3(&s3.endpoint()), "--store s3://bucket/store");
    let _worker = cluster.start_worker();
    s3.put("in.fa", ">a\nGGGGAAAACCCC\n>b\nGCGCUUCGGCGC\n");
    let read_object = |key: &str| block_on(async { s3.client().get(&key.into()).await?.bytes().await }).unwrap();
    let mut command =
        cluster.create_command("ann", "predict s3://bucket/in.fa --distributed --output s3://bucket/out.dbn");
    command.envs(S3::variables(&s3.endpoint()));
    crate::support::Process::spawn(command).finish().expect(0);
    assert_eq!(read_object("out.dbn"), cluster.workspace.run_stemloop("predict s3://bucket/in.fa").expect(0).stdout);

    // The 19 MB of this output need a multipart upload.
    let format_record = |index| format!(">{index}\n{}\n{}\n", "ACGU".repeat(1000), ".".repeat(4000));
    cluster.workspace.write("long.dbn", (0..210).map(format_record).collect::<String>());
    let convert =
        |output: &str| cluster.workspace.run_stemloop(&format!("data convert long.dbn --format ct {output}")).expect(0);
    convert("--output s3://bucket/long.ct");
    let expected = convert("").stdout;
    assert!(expected.len() > 16 << 20 && read_object("long.ct") == expected);
}
