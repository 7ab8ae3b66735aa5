//! The arguments that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use stemloop_client::{Connection, CoordinatorClient, Token};
use stemloop_config::ExperimentFile;
use stemloop_coordinator::exporters::{ExporterConfig, MlflowConfig, WebhookConfig, WebhookFormat};
use stemloop_core::identifier::is_valid_identifier;
use stemloop_data::PreparedJob;
use stemloop_operations::{Credentials, DEFAULT_STORE, open_store_directly};
pub use stemloop_operations::{DEFAULT_ADDRESS, get_env_var};
use stemloop_store::{Store, StoreUrl};
use url::Url;

use crate::exit_code::ExitCode;

#[derive(clap::Args)]
pub struct ExperimentArgs {
    /// The experiment's YAML file.
    file: PathBuf,
    /// Override a key of the file, as in pretrain.lr=4e-3. May be repeated.
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// The commit to record in the lineage; by default, that of the repository that contains the file.
    #[arg(long, env = "STEMLOOP_GIT_COMMIT", value_name = "HASH")]
    git_commit: Option<String>,
    #[command(flatten)]
    pub output: JsonArg,
}

impl ExperimentArgs {
    /// Parses and validates the file, with the overrides applied.
    pub fn load_file(&self) -> Result<ExperimentFile> {
        Ok(ExperimentFile::load(&self.file, &self.overrides)?)
    }

    /// Reads the data of `file`, and writes its datasets to `store`.
    pub async fn prepare_job(&self, file: ExperimentFile, store: &Store) -> Result<PreparedJob> {
        Ok(stemloop_data::prepare_local_job(file, self.git_commit.as_deref(), store).await?)
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct JsonArg {
    /// Print JSON on standard output.
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct ReconnectArg {
    /// While following a run, the timeout for reconnecting to an unreachable coordinator.
    #[arg(long = "patience", env = "STEMLOOP_PATIENCE", default_value = "900", value_name = "SECONDS")]
    #[arg(value_parser = parse_seconds)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct StoreArg {
    /// A directory, or s3://bucket/prefix with the standard AWS_* variables.
    #[arg(long = "store", env = "STEMLOOP_STORE", default_value = DEFAULT_STORE, value_name = "URL")]
    pub url: StoreUrl,
}

impl StoreArg {
    pub fn open_store(&self) -> Result<Store> {
        Ok(open_store_directly(self.url.clone())?)
    }
}

#[derive(clap::Args)]
pub struct CoordinatorArg {
    /// The coordinator's address: HOST:PORT, or https://HOST:PORT for TLS. Commas separate the addresses of standbys.
    #[arg(long = "coordinator", env = "STEMLOOP_COORDINATOR", default_value = DEFAULT_ADDRESS, value_name = "ADDRESS")]
    address: String,
    #[command(flatten)]
    credentials: CredentialArgs,
}

impl CoordinatorArg {
    pub fn create_connection(&self) -> Result<Connection> {
        self.credentials.create_connection(&self.address)
    }

    pub fn create_client(&self) -> Result<CoordinatorClient> {
        self.create_connection().map(CoordinatorClient::new)
    }
}

// There is no flag for the token itself, since other users can read a process's arguments.
#[derive(clap::Args)]
pub struct CredentialArgs {
    /// A file that contains the token, and is read for each request. Without it, the token is $STEMLOOP_TOKEN, or that of `stemloop login`.
    #[arg(long, env = "STEMLOOP_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the certificates in this PEM file instead of the system's.
    #[arg(long, env = "STEMLOOP_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The team to submit for, if the token has several [env: STEMLOOP_TEAM]
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
}

impl CredentialArgs {
    pub fn to_credentials(&self) -> Credentials {
        Credentials {
            token: self.token_file.clone().map(Token::File),
            ca_path: self.ca.clone(),
            team: self.team.clone(),
        }
    }

    pub fn create_connection(&self, address: &str) -> Result<Connection> {
        Ok(self.to_credentials().create_connection(address)?)
    }
}

// The settings of a coordinator, whether it serves a cluster or one command.
#[derive(clap::Args)]
pub struct ServerArgs {
    /// The interval between a stage's checkpoints.
    #[arg(long = "checkpoint-every", env = "STEMLOOP_CHECKPOINT_EVERY", default_value = "60", value_name = "SECONDS")]
    #[arg(value_parser = parse_seconds)]
    pub checkpoint_interval: Duration,
    /// Track runs on this MLflow server, with $MLFLOW_TRACKING_TOKEN if that is set.
    #[arg(long, env = "STEMLOOP_MLFLOW", hide_env_values = true, value_name = "URL")]
    mlflow: Option<String>,
    /// Write TensorBoard event files to this directory, or under s3://bucket/prefix.
    #[arg(long, env = "STEMLOOP_TENSORBOARD", value_name = "URL")]
    tensorboard: Option<StoreUrl>,
    /// A webhook that experiments can name in `notify`. May be repeated, or separated by spaces.
    /// The URL's host selects the body's format, unless the URL has a prefix: json:, slack:, teams: or google-chat:.
    #[arg(long, env = "STEMLOOP_WEBHOOKS", hide_env_values = true, value_name = "NAME=URL")]
    webhook: Vec<String>,
}

impl ServerArgs {
    /// The URLs are parsed here, since clap's errors repeat the value, which may contain a secret.
    pub fn build_exporter_config(&self) -> Result<ExporterConfig> {
        let webhooks = self.webhook.iter().flat_map(|text| text.split_whitespace());
        Ok(ExporterConfig {
            mlflow: self.mlflow.as_deref().map(parse_mlflow_config).transpose()?,
            tensorboard: self.tensorboard.clone().map(Store::open).transpose()?,
            webhooks: webhooks.map(parse_webhook).collect::<Result<_>>()?,
        })
    }
}

fn parse_mlflow_config(text: &str) -> Result<MlflowConfig> {
    let url = parse_http_url(text).ok_or_else(|| ExitCode::InvalidInput.into_error("--mlflow needs an http(s) URL"))?;
    Ok(MlflowConfig { url, token: get_env_var("MLFLOW_TRACKING_TOKEN") })
}

fn parse_webhook(text: &str) -> Result<WebhookConfig> {
    let parts = text.split_once('=').filter(|(name, _)| is_valid_identifier(name));
    let webhook = parts.and_then(|(name, target)| {
        let explicit_format = target.split_once(':').and_then(|(prefix, url)| Some((prefix.parse().ok()?, url)));
        let url = parse_http_url(explicit_format.map_or(target, |(_, url)| url))?;
        let format = explicit_format.map_or_else(|| WebhookFormat::from_url(&url), |(format, _)| format);
        Some(WebhookConfig { name: name.into(), url, format })
    });
    webhook.ok_or_else(|| ExitCode::InvalidInput.into_error("write --webhook as NAME=https://..."))
}

fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
