//! Selects a client's token, root certificates and team from explicit options, the environment and the saved login.

mod github;
mod login;

use std::path::PathBuf;

pub use login::{LoginError, SavedLogin};
use stemloop_client::{Connection, Token};

use crate::error::Error;
use crate::source_options::get_env_var;

/// The credentials for a coordinator. The environment supplies those that are `None`.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The bearer token. The default is the first that exists of the file `$STEMLOOP_TOKEN_FILE`, `$STEMLOOP_TOKEN`, a
    /// GitHub Actions token for `$STEMLOOP_GITHUB_AUDIENCE`, and the coordinator's [`SavedLogin`].
    pub token: Option<Token>,
    /// A PEM file of root certificates, which implies TLS. The default is `$STEMLOOP_CA`.
    pub ca_path: Option<PathBuf>,
    /// The team to submit for. The default is `$STEMLOOP_TEAM`, or else the token's only team.
    pub team: Option<String>,
}

impl Credentials {
    /// Validates the settings for the coordinator at `address`, without connecting.
    pub fn create_connection(&self, address: &str) -> Result<Connection, Error> {
        let token = self.token.clone();
        let token = token.or_else(|| get_env_var("STEMLOOP_TOKEN_FILE").map(|path| Token::File(path.into())));
        let token = token.or_else(|| get_env_var("STEMLOOP_TOKEN").map(Token::Text));
        let token = token.or_else(|| get_env_var("STEMLOOP_GITHUB_AUDIENCE").map(github::create_token));
        let ca_path = self.ca_path.clone().or_else(|| get_env_var("STEMLOOP_CA").map(PathBuf::from));
        stemloop_store::install_crypto_provider();
        let mut connection = Connection::new(address, ca_path.as_deref(), token.clone().unwrap_or_default())?;
        if token.is_none()
            && let Some(login) = SavedLogin::locate(&connection).ok().filter(SavedLogin::exists)
        {
            connection = connection.with_token(login.into_token());
        }
        match self.team.clone().or_else(|| get_env_var("STEMLOOP_TEAM")) {
            Some(team) => Ok(connection.with_team(&team)?),
            None => Ok(connection),
        }
    }
}

/// Runs the future of `create_future` on its own thread and runtime. A token is renewed in a synchronous interceptor,
/// which may itself be running on a runtime.
fn block_on_new_thread<F: Future<Output: Send>>(create_future: impl FnOnce() -> F + Send) -> F::Output {
    let run_future = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime without threads can be created").block_on(create_future())
    };
    std::thread::scope(|scope| scope.spawn(run_future).join())
        .unwrap_or_else(|payload| std::panic::resume_unwind(payload))
}
