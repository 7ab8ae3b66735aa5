//! `stemloop login` and `stemloop logout`.

use anyhow::Result;
use stemloop_client::{CoordinatorClient, Token};
use stemloop_oidc::Error as OidcError;
use stemloop_operations::SavedLogin;

use crate::args::{CoordinatorArg, get_env_var};
use crate::exit_code::ExitCode;
use crate::output::{print_line, sanitize_line};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    coordinator: CoordinatorArg,
}

pub async fn log_in(args: Args) -> Result<()> {
    let connection = args.coordinator.create_connection()?.with_token(Token::None);
    let login = SavedLogin::locate(&connection)?;
    let config = CoordinatorClient::new(connection.clone()).get_sign_in_config().await?;
    let client = SavedLogin::create_client(&config.issuer, &config.client_id);
    let convert_error = |error: OidcError| ExitCode::Unavailable.into_error(error);
    let authorization = client.start_device_flow(&config.scopes).await.map_err(convert_error)?;
    // The prompt is not a log line, since the log level must not hide it.
    eprintln!("Open {}", sanitize_line(authorization.get_url()));
    eprintln!("and confirm the code {}", sanitize_line(authorization.get_user_code()));
    let tokens = client.wait_for_approval(&authorization).await.map_err(convert_error)?;

    // The login is saved only if the coordinator accepts it.
    let coordinator = CoordinatorClient::new(connection.clone().with_token(Token::Text(tokens.id_token.clone())));
    let store = coordinator.open_store().await?;
    login.save_tokens(&client, tokens)?;
    for variable in ["STEMLOOP_TOKEN", "STEMLOOP_TOKEN_FILE"].into_iter().filter(|name| get_env_var(name).is_some()) {
        tracing::warn!("{variable} is set, and takes precedence over this login");
    }
    print_line(format!("signed in to {connection} as {}", sanitize_line(store.get_principal().unwrap_or_default())))
}

pub fn log_out(args: &Args) -> Result<()> {
    let connection = args.coordinator.create_connection()?;
    let was_signed_in = SavedLogin::locate(&connection)?.delete()?;
    print_line(format!("{} {connection}", if was_signed_in { "signed out of" } else { "there is no login for" }))
}
