//! Job preparation.

use std::collections::HashMap;

use stemloop_core::error::format_error_chain;
use stemloop_core::job::Job;
use stemloop_data::{Error, Submission, prepare_submitted_job};
use stemloop_store::Store;
use tempfile::TempDir;

const EXPERIMENT: &str = "data:\n  sources: [rna.csv.gz]\n  length: {max: 100}\nfinetune:\n  families: [tRNA]\n";
const SAMPLE: &[u8] = include_bytes!("../../../../configs/sample/rna.csv.gz");

async fn prepare_job(overrides: &[&str], directory: &TempDir) -> Result<Job, Error> {
    let store = Store::open(directory.path().to_str().unwrap().parse().unwrap()).unwrap();
    let overrides: Vec<String> = overrides.iter().map(|&argument| argument.to_owned()).collect();
    let files = HashMap::from([("rna.csv.gz".to_owned(), SAMPLE.to_vec())]);
    prepare_submitted_job(
        Submission { yaml: EXPERIMENT, overrides: &overrides, files: &files, git_commit: "" },
        &[],
        &store,
    )
    .await
}

#[tokio::test]
async fn run_id_and_cache_key_are_stable() {
    let directory = TempDir::new().unwrap();
    // The released default schedule.
    let overrides = ["pretrain.schedule=linear", "finetune.schedule=linear"];
    let job = prepare_job(&overrides, &directory).await.unwrap();
    assert_eq!(job.compute_run_id().to_string(), "experiment-518c7b63cd69");
    assert!(
        directory
            .path()
            .join("prepared/609184b25e63662857fa51358c80be38e384a2a4b2797cbd91baf7795854ae15.json")
            .exists()
    );
    assert_eq!(prepare_job(&overrides, &directory).await.unwrap(), job);
}

#[tokio::test]
async fn invalid_input_is_reported_with_its_location_and_key() {
    let cases = [
        ("data.sources=other.csv", "--set data.sources=other.csv: `data.sources`: it is not among the files sent"),
        ("finetune.families=[trna]", "`finetune.families.0`: no record is of family `trna`; did you mean `tRNA`?"),
        ("data.length.max=10", "experiment.yaml:1: `data`: no record is left to train on"),
        ("pretrain.from=missing", "--set pretrain.from=missing: `pretrain.from`: "),
        ("gates={min: 0.5, min_records: 1000}", "`gates`: too few records: the final models have"),
    ];
    let directory = TempDir::new().unwrap();
    for (argument, expected) in cases {
        let error = prepare_job(&[argument], &directory).await.unwrap_err();
        let message = format_error_chain(&error);
        assert!(error.is_invalid_input() && message.contains(expected), "{message}");
    }
}
