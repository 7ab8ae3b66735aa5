//! `stemloop gc`.

use std::path::Path;

use rustix::process::Signal;

use crate::records::age_files;
use crate::support::{TestWorkspace, get_stage};

const PLAIN: &str = "--set pretrain.pw=16 --set finetune=false";

#[test]
fn gc_deletes_expired_runs_and_retains_named_models_and_unfinished_runs() {
    let workspace = TestWorkspace::new();
    let kept = workspace.train(PLAIN);
    let dropped = workspace.train(&format!("{PLAIN} --set name=dropped --set data.length.max=90"));
    let unfinished = format!("run tiny.yaml {PLAIN} --set data.length.max=95 --set pretrain.epochs=2000");
    let mut run = workspace.start(&unfinished);
    run.wait_for_log("validation loss");
    run.signal(Signal::INT);
    run.finish().expect(130);
    std::fs::remove_file(dropped.model.as_ref().unwrap()).unwrap();
    std::fs::remove_file(workspace.path(".stemloop/models/dropped.json")).unwrap();

    age_files(&workspace.path(".stemloop"), 29);
    assert!(workspace.run_stemloop("gc").expect(0).stdout.lines().all(|path| path.starts_with("prefixes/")));
    age_files(&workspace.path(".stemloop"), 2);
    let weights = format!("blobs/{}", get_stage(&dropped, "pretrain").weights_sha256.unwrap());
    let listed = workspace.run_stemloop("gc --dry-run").expect(0).stdout;
    assert!(listed.contains(&weights) && workspace.path(".stemloop").join(&weights).exists(), "{listed}");
    assert_eq!(workspace.run_stemloop("gc").expect(0).stdout, listed);
    assert!(!workspace.path(".stemloop").join(&weights).exists());
    let examples =
        |run| workspace.path(&format!(".stemloop/examples/{}.json", get_stage(run, "pretrain").key.unwrap())).exists();
    assert!(examples(&kept) && !examples(&dropped) && !Path::new(dropped.report.as_ref().unwrap()).exists());

    let again = workspace.train(PLAIN);
    assert!(again.model == kept.model && again.stages.iter().all(|stage| stage.cached));
    workspace.start(&unfinished).wait_for_log("resuming at step");
}
