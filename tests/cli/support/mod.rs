//! A temporary working directory, and helpers that run `stemloop` in it.

mod browser;
mod mock_server;
pub mod network;
mod process;
mod s3;
mod test_cluster;
mod webhook;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use stemloop_core::Digest;
use stemloop_core::status::{RunStatus, StageStatus};
use tempfile::TempDir;

pub use browser::Browser;
pub use mock_server::{MockServer, format_response};
pub use process::{Process, ProcessGroup, ProcessOutput};
pub use s3::{S3, find_free_address};
pub use test_cluster::{TestCluster, get_secret};
pub use webhook::Webhook;

/// The whole method, with a network and budgets so small that it takes seconds.
const EXPERIMENT: &str = "\
name: tiny
seed: 1
data:
  sources: [rna.csv.gz]
  length: {max: 100}
  split: {train: 0.3, valid: 0.1, test: 0.6}
model: {preset: compact, dim: 16, ffn: 16, channels: [16, 16], blocks: 0, dropout: 0.1}
pretrain:
  loss: weighted_logistic
  pw: {search: [8, 32], steps: 3}
  batch: 12
  epochs: 2
  schedule: plateau
finetune:
  families: [tRNA, Vault]
  strategy: full
  batch: 12
  steps: 6
";

/// Turns a hang into a failure. It is long enough for a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_mins(5);

pub struct TestWorkspace {
    directory: TempDir,
    env: Vec<(&'static str, String)>,
}

impl TestWorkspace {
    /// Creates a workspace with `tiny.yaml` and its data.
    pub fn new() -> Self {
        let workspace = Self { directory: TempDir::new().unwrap(), env: Vec::new() };
        std::fs::copy(get_repository_root().join("configs/sample/rna.csv.gz"), workspace.path("rna.csv.gz")).unwrap();
        workspace.write("tiny.yaml", EXPERIMENT);
        workspace
    }

    pub fn with_s3(endpoint: &str) -> Self {
        Self { env: S3::variables(endpoint), ..Self::new() }
    }

    pub fn with_env_var(mut self, name: &'static str, value: &str) -> Self {
        self.env.push((name, value.to_owned()));
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns a command that runs another program in the workspace.
    pub fn create_tool_command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.directory.path()).envs(self.env.clone());
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// `stemloop` with these space-separated arguments, started by `wrapper` if that is not empty.
    /// It does not inherit the test's environment.
    pub fn create_command(&self, wrapper: &[String], arguments: &str) -> Command {
        let mut prefix = wrapper.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_stemloop")]);
        let mut command = Command::new(prefix.next().unwrap());
        command.args(prefix).args(arguments.split_whitespace()).current_dir(self.directory.path());
        command.env_clear().envs(self.env.clone()).env("STEMLOOP_DEVICE", "cpu");
        command
    }

    pub fn start(&self, arguments: &str) -> Process {
        Process::spawn(self.create_command(&[], arguments))
    }

    pub fn run_stemloop(&self, arguments: &str) -> ProcessOutput {
        self.start(arguments).finish()
    }

    /// Runs `tiny.yaml`, which must succeed.
    pub fn train(&self, arguments: &str) -> RunStatus {
        self.run_stemloop(&format!("run tiny.yaml --json {arguments}")).expect(0).status()
    }
}

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the package is in crates/cli")
}

/// A program that the Makefile installs.
pub fn get_tool_path(path: &str) -> PathBuf {
    get_repository_root().join(".tools").join(path)
}

/// Each trained stage's name and weights.
pub fn list_weights(run: &RunStatus) -> Vec<(String, Digest)> {
    run.stages[1..].iter().map(|stage| (stage.name.clone(), stage.weights_sha256.expect("it is trained"))).collect()
}

/// The names of the stages that were not cached.
pub fn list_uncached_stages(run: &RunStatus) -> Vec<&str> {
    run.stages.iter().filter(|stage| !stage.cached).map(|stage| stage.name.as_str()).collect()
}

pub fn get_stage<'a>(run: &'a RunStatus, name: &str) -> &'a StageStatus {
    run.stages.iter().find(|stage| stage.name == name).unwrap_or_else(|| panic!("no stage {name} in {run:#?}"))
}

pub fn wait_until<T>(describe: impl Fn() -> String, mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start_time.elapsed() < WAIT_TIMEOUT, "timed out waiting for {}", describe());
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(future)
}
