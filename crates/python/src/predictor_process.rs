//! Predicts in a `stemloop-worker` process, for the models and devices that require libtorch.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use serde::de::DeserializeOwned;
use stemloop_client::Token;
use stemloop_core::model_set::ModelSet;
use stemloop_inference::Prediction;
use stemloop_operations::ErrorKind;
use stemloop_operations::prediction_stream::{Request, Response, read_message, write_message};

use crate::error::{Error, Result};
use crate::source::Source;

/// The command line of a predictor process, as it was determined when the model was loaded.
#[derive(Clone)]
pub struct ProcessConfig {
    binary: PathBuf,
    arguments: Vec<OsString>,
    working_directory: PathBuf,
    /// It is passed in the environment, since other users can read a process's arguments.
    token: Option<String>,
}

impl ProcessConfig {
    /// `binary` is `stemloop`, which finds libtorch and executes `stemloop-worker`. `flags` select the model and the
    /// device.
    pub fn new(binary: PathBuf, flags: Vec<String>, source: &Source) -> Result<Self> {
        let mut arguments = ["predict-stream", "--log=warn", "--log-format=json"].map(OsString::from).to_vec();
        let store_flag = source.store.as_ref().map(|url| format!("--store={url}"));
        let coordinator_flag = source.options.coordinator.as_ref().map(|address| format!("--coordinator={address}"));
        arguments.extend(flags.into_iter().chain(store_flag).chain(coordinator_flag).map(OsString::from));
        let credentials = &source.options.credentials;
        if let Some(path) = &credentials.ca_path {
            arguments.extend([OsString::from("--ca"), std::path::absolute(path)?.into()]);
        }
        let mut token = None;
        match &credentials.token {
            Some(Token::File(path)) => arguments.extend([OsString::from("--token-file"), path.into()]),
            Some(Token::Text(text)) => token = Some(text.clone()),
            Some(Token::None | Token::Renewable(_)) | None => {}
        }
        Ok(Self { binary: std::path::absolute(binary)?, arguments, working_directory: std::env::current_dir()?, token })
    }

    fn create_command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(&self.arguments).current_dir(&self.working_directory);
        if let Some(token) = &self.token {
            command.env("STEMLOOP_TOKEN", token).env_remove("STEMLOOP_TOKEN_FILE");
        }
        // In its own process group, it does not receive the SIGINT that interrupts one call. It exits when its standard
        // input is closed.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// A child process that has loaded a model set. It is killed on drop.
pub struct PredictorProcess {
    channel: Mutex<Channel>,
    has_exited: AtomicBool,
}

impl PredictorProcess {
    /// Returns when the process is ready, with the model set that it has loaded.
    pub fn start(config: &ProcessConfig) -> Result<(Self, ModelSet)> {
        let mut child = config.create_command().spawn().map_err(|error| {
            Error::new(ErrorKind::Failed, format!("cannot start {}: {error}", config.binary.display()))
        })?;
        let stderr = child.stderr.take().expect("standard error is piped");
        let mut channel = Channel {
            stdin: child.stdin.take().expect("standard input is piped"),
            stdout: BufReader::new(child.stdout.take().expect("standard output is piped")),
            child,
            log_thread: None,
        };
        channel.log_thread = Some(std::thread::Builder::new().spawn(|| forward_log(stderr))?);
        let model_set = channel.receive_response()?.map_err(Error)?;
        Ok((Self { channel: Mutex::new(channel), has_exited: AtomicBool::new(false) }, model_set))
    }

    pub fn predict(&self, request: &Request) -> Result<Vec<Prediction>> {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        let response = match write_message(&mut channel.stdin, request) {
            Ok(()) => channel.receive_response(),
            Err(_) => Err(channel.stop_process()),
        };
        response.inspect_err(|_| self.has_exited.store(true, Ordering::Relaxed))?.map_err(Error)
    }

    /// Whether a request has found that the process is gone.
    pub fn has_exited(&self) -> bool {
        self.has_exited.load(Ordering::Relaxed)
    }
}

struct Channel {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    /// Returns the error messages of the process.
    log_thread: Option<JoinHandle<String>>,
}

impl Channel {
    fn receive_response<T: DeserializeOwned>(&mut self) -> Result<Response<T>> {
        read_message(&mut self.stdout).ok().flatten().ok_or_else(|| self.stop_process())
    }

    /// Ends the process if it is still running, and returns an error with its last messages.
    fn stop_process(&mut self) -> Error {
        let _ = self.child.kill();
        let status = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = self.log_thread.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
        let message = format!("the predictor process ended with {status}: {log}");
        Error::new(ErrorKind::Failed, message.trim_end_matches([':', ' ', '\n']))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Logs the warnings of the process in this one, and returns all other output.
fn forward_log(stderr: ChildStderr) -> String {
    #[derive(serde::Deserialize)]
    struct LogLine {
        level: String,
        message: String,
    }

    let mut other_output = Vec::new();
    for line in BufReader::new(stderr).split(b'\n').map_while(std::io::Result::ok) {
        match serde_json::from_slice::<LogLine>(&line) {
            Ok(LogLine { level, message }) if level == "WARN" => tracing::warn!("{message}"),
            Ok(LogLine { message, .. }) => other_output.push(message),
            Err(_) => other_output.push(String::from_utf8_lossy(&line).into_owned()),
        }
    }
    other_output.join("\n")
}
