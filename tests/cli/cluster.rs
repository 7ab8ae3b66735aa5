//! A coordinator, workers, a client and an S3 server, each a process of its own.

mod worker_health;

use rustix::process::Signal;
use stemloop_core::attempt::{AttemptId, RunId};
use stemloop_core::job::Job;
use stemloop_core::status::{RunState, StageState};
use stemloop_proto::worker_service_client::WorkerServiceClient;
use stemloop_proto::{Connection, OpenSessionRequest, RegisterWorker, Token, open_session_request};
use stemloop_store::{Store, layout};

use crate::support::{Process, S3, TestWorkspace, block_on, get_stage, list_weights};

fn start_coordinator(workspace: &TestWorkspace, listen: &str, store: &str) -> (Process, String) {
    let mut coordinator = workspace.start(&format!("coordinator --listen {listen} --store {store}"));
    let address = coordinator.wait_for_log("listening on ").split(',').next().unwrap().to_owned();
    (coordinator, address)
}

fn start_worker(workspace: &TestWorkspace, address: &str) -> Process {
    workspace.start(&format!("worker --coordinator {address} --threads 1"))
}

#[test]
fn run_on_s3_survives_a_coordinator_restart_with_the_weights_of_a_local_run() {
    const LONGER: &str = "--set pretrain.epochs=12";
    const STORE: &str = "s3://bucket/team";
    let s3 = S3::start();
    let workspace = TestWorkspace::with_s3(&s3.endpoint());
    let (first, address) = start_coordinator(&workspace, "127.0.0.1:0", STORE);
    // The client has no keys of its own.
    let client = TestWorkspace::new();
    let mut submit = client.start(&format!("submit tiny.yaml --wait --json --coordinator {address} {LONGER}"));
    submit.wait_for_log("waiting: no worker is connected");
    let [mut leaving, _staying] = [(); 2].map(|()| start_worker(&workspace, &address));

    submit.wait_for_log("pretrain: step");
    drop(first);
    let (second, _) = start_coordinator(&workspace, &address, STORE);
    leaving.signal(Signal::TERM);
    leaving.finish().expect(0);
    let run = submit.finish().expect(0).status();
    assert_eq!(list_weights(&run), list_weights(&client.train(LONGER)));
    assert!(run.stages.iter().all(|stage| !stage.cached));

    workspace.write("one.fa", ">one\nGGGGAAAACCCC\n");
    let model = get_stage(&run, "finetune/tRNA").model.as_ref().unwrap();
    assert!(
        workspace
            .run_stemloop(&format!("predict --model {model} one.fa"))
            .expect(0)
            .stdout
            .starts_with(">one\nGGGGAAAACCCC\n")
    );
    assert!(workspace.train(&format!("--store {STORE} {LONGER}")).stages.iter().all(|stage| stage.cached));

    let _third = start_coordinator(&workspace, "127.0.0.1:0", STORE);
    second.finish().expect(1).assert_stderr_contains(&["another coordinator has taken over"]);
}

#[test]
fn failed_family_does_not_stop_the_others_and_resubmission_repairs_it() {
    let workspace = TestWorkspace::new();
    let (_coordinator, address) = start_coordinator(&workspace, "127.0.0.1:0", "store");
    let command = format!("submit tiny.yaml --wait --json --coordinator {address} --set pretrain.pw=16");
    let mut submit = workspace.start(&command);
    let run = RunId(submit.wait_for_log("submitted run "));
    let store = Store::open(workspace.path("store").to_str().unwrap().parse().unwrap()).unwrap();
    let job: Job =
        block_on(store.read_document(&layout::get_job_path(&AttemptId { run_id: run, number: 1 }))).unwrap().unwrap();
    let (family, data) = &job.pipelines[0].buckets[0].families[0];
    workspace.write(&format!("store/{}", layout::get_blob_path(data.blob)), "corrupt");

    let _worker = start_worker(&workspace, &address);
    let failed = submit.finish().expect(1).assert_stderr_contains(&[&format!("finetune/{family}"), "corrupt"]).status();
    assert_eq!((failed.state, get_stage(&failed, "finetune/tRNA").state), (RunState::Failed, StageState::Done));
    let repaired = workspace.run_stemloop(&command).expect(0).status();
    assert!(get_stage(&repaired, "finetune/tRNA").cached && !get_stage(&repaired, "finetune/Vault").cached);
}

#[test]
fn worker_of_another_version_is_rejected_with_the_reason() {
    let workspace = TestWorkspace::new();
    let (_coordinator, address) = start_coordinator(&workspace, "127.0.0.1:0", "store");
    let registration = RegisterWorker { version: "0.0.1".into(), info: None };
    let message = Some(open_session_request::Message::Register(registration));
    let rejection = block_on(async {
        let mut client =
            WorkerServiceClient::new(Connection::new(&address, None, Token::None).unwrap().create_channel());
        client.open_session(tokio_stream::once(OpenSessionRequest { message })).await.unwrap_err()
    });
    assert_eq!(rejection.code(), tonic::Code::FailedPrecondition);
    assert!(
        rejection.message().contains("0.0.1") && rejection.message().contains(&stemloop_core::protocol::get_version())
    );
}

#[test]
fn sources_are_read_from_s3_and_the_web() {
    let s3 = S3::start();
    let workspace = TestWorkspace::with_s3(&s3.endpoint());
    s3.put("rna/first.fa", ">a\nGGGAAACCC\n");
    s3.put("rna/deeper/second.fa", ">b\nGGGAAAUCC\n");
    let read = |source: &str| workspace.run_stemloop(&format!("data convert {source} --format fasta"));
    assert_eq!(read("s3://bucket/rna/first.fa").expect(0).stdout, ">a\nGGGAAACCC\n");
    assert_eq!(read("s3://bucket/rna/").expect(0).stdout, ">b\nGGGAAAUCC\n>a\nGGGAAACCC\n");
    read("s3://bucket/none.fa").expect(2).assert_stderr_contains(&["no object at or under s3://bucket/none.fa"]);

    assert_eq!(read(&s3.signed_url("rna/first.fa")).expect(0).stdout, ">a\nGGGAAACCC\n");
    let missing = read(&s3.signed_url("none.fa")).expect(2).assert_stderr_contains(&["none.fa", "404"]);
    assert!(!missing.stderr.contains("Signature"), "{}", missing.stderr);
}
