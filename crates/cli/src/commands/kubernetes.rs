//! `stemloop kubernetes`: the commands that the Helm chart runs.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use stemloop_kubernetes::{AdmissionServer, SecretSpec, WebhookOptions, create_client, generate_crd, run_controller};

use crate::args::CoordinatorArg;
use crate::listener::bind_listener;
use crate::output::{print_json, print_line};
use crate::signals::listen_for_shutdown;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit the Experiment resources of all namespaces to a coordinator, and write their statuses.
    Controller(ControllerArgs),
    /// Print the CustomResourceDefinition of Experiment.
    Crd,
    /// Create the Secrets with the chart's tokens and certificates. Existing values are kept.
    Secrets(SecretsArgs),
}

#[derive(clap::Args)]
pub struct ControllerArgs {
    #[command(flatten)]
    coordinator: CoordinatorArg,
    /// Serve the admission webhook of this ValidatingWebhookConfiguration, and write its caBundle.
    #[arg(long, requires = "webhook_host", value_name = "NAME")]
    webhook_configuration: Option<String>,
    /// The host name by which the API server reaches the webhook.
    #[arg(long, requires = "webhook_configuration", value_name = "HOST")]
    webhook_host: Option<String>,
    /// The webhook's address.
    #[arg(long, default_value = "[::]:9443", value_name = "IP:PORT")]
    webhook_listen: SocketAddr,
}

#[derive(clap::Args)]
pub struct SecretsArgs {
    /// Each Secret as JSON, as the chart renders it.
    #[arg(required = true, value_parser = |text: &str| serde_json::from_str::<SecretSpec>(text), value_name = "JSON")]
    secrets: Vec<SecretSpec>,
    /// The namespace of the Secrets.
    #[arg(long)]
    namespace: String,
    /// Print new Secrets, one per line, and do not contact the cluster.
    #[arg(long)]
    print: bool,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Controller(args) => run_controller_with_webhook(args).await,
        Command::Crd => print_line(serde_json::to_string_pretty(&generate_crd())?),
        Command::Secrets(args) if args.print => {
            args.secrets.iter().try_for_each(|spec| print_json(&spec.create_secret()?))
        }
        Command::Secrets(args) => {
            let client = create_client().await?;
            for spec in args.secrets {
                spec.apply(client.clone(), &args.namespace).await.with_context(|| format!("Secret {}", spec.name))?;
                tracing::info!("Secret {} is up to date", spec.name);
            }
            Ok(())
        }
    }
}

async fn run_controller_with_webhook(args: ControllerArgs) -> Result<()> {
    let connection = args.coordinator.create_connection()?;
    let shutdown = listen_for_shutdown()?;
    let client = create_client().await?;
    if let Some((configuration_name, host)) = args.webhook_configuration.zip(args.webhook_host) {
        let address = args.webhook_listen;
        let listener = bind_listener(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(
            AdmissionServer::new(client.clone(), WebhookOptions { configuration_name, host })?.serve(listener),
        );
    }
    tokio::select! {
        result = run_controller(client, connection) => result.context("cannot list the Experiment resources"),
        () = shutdown => Ok(()),
    }
}
