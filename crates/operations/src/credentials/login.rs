//! The tokens that `stemloop login` saves for one coordinator, and their renewal.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use stemloop_client::{Connection, Token};
use stemloop_core::Digest;
use stemloop_core::error::format_error_chain;
use stemloop_oidc::{Error as OidcError, OAuthClient, Provider, ProviderConfig, TokenSet};
use tempfile::NamedTempFile;
use tonic::Status;

use super::block_on_new_thread;
use crate::source_options::get_env_var;

/// After a failed renewal, a token that is still valid is used without another attempt for this long.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// A login cannot be saved, read or renewed.
#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// There is no directory for the login.
    #[error("neither XDG_CONFIG_HOME nor HOME is set, so a login cannot be saved")]
    NoDirectory,
    /// The login's file is inaccessible or invalid.
    #[error("cannot access {}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The provider did not renew the token.
    #[error(transparent)]
    Provider(#[from] OidcError),
}

#[derive(Serialize, Deserialize)]
struct LoginDocument {
    issuer: String,
    client_id: String,
    #[serde(flatten)]
    tokens: TokenSet,
}

impl LoginDocument {
    /// Returns the fraction of the ID token's lifetime that has passed.
    fn get_relative_age(&self) -> f64 {
        let age_seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - self.tokens.received_at as f64;
        age_seconds / self.tokens.lifetime_seconds.max(1) as f64
    }

    fn is_renewal_due(&self) -> bool {
        self.get_relative_age() >= 0.75
    }
}

/// The file that holds the login for one coordinator. Only its owner can read it.
pub struct SavedLogin {
    path: PathBuf,
}

impl SavedLogin {
    /// Returns the file for the scheme, host and port of `connection`, so that no other server receives its token.
    pub fn locate(connection: &Connection) -> Result<Self, LoginError> {
        let config_directory = get_env_var("XDG_CONFIG_HOME").map(PathBuf::from);
        let config_directory = config_directory.or_else(|| Some(PathBuf::from(get_env_var("HOME")?).join(".config")));
        let file_name = format!("{}.json", Digest::from_content(connection.uri().to_string().as_bytes()));
        Ok(Self { path: config_directory.ok_or(LoginError::NoDirectory)?.join("stemloop/logins").join(file_name) })
    }

    /// Whether a login is saved.
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Creates the OAuth client of `stemloop login`.
    pub fn create_client(issuer: &str, client_id: &str) -> OAuthClient {
        let provider = Provider::new(ProviderConfig { issuer: issuer.to_owned(), ..ProviderConfig::default() });
        OAuthClient { provider: Arc::new(provider), client_id: client_id.to_owned(), client_secret: None }
    }

    /// Replaces the login atomically with the `tokens` that `client` has obtained.
    pub fn save_tokens(&self, client: &OAuthClient, tokens: TokenSet) -> Result<(), LoginError> {
        let issuer = client.provider.get_config().issuer.clone();
        let document = LoginDocument { issuer, client_id: client.client_id.clone(), tokens };
        let write_file = || {
            let directory = self.path.parent().expect("the path has a directory");
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(&serde_json::to_vec(&document)?)?;
            file.persist(&self.path)?;
            Ok(())
        };
        write_file().map_err(|source| self.create_file_error(source))
    }

    /// Deletes the login. Returns whether there was one.
    pub fn delete(&self) -> Result<bool, LoginError> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true).map_err(|source| self.create_file_error(source)),
        }
    }

    /// Returns a token that is renewed as needed.
    pub(super) fn into_token(self) -> Token {
        let last_failure_time = Mutex::default();
        Token::Renewable(Arc::new(move || {
            let result = self.get_id_token(&mut last_failure_time.lock().unwrap_or_else(PoisonError::into_inner));
            result.map_err(|error| match error {
                LoginError::Provider(OidcError::Unavailable { .. }) => Status::unavailable(error.to_string()),
                _ => Status::unauthenticated(format!("{}; run `stemloop login`", format_error_chain(&error))),
            })
        }))
    }

    fn get_id_token(&self, last_failure_time: &mut Option<Instant>) -> Result<String, LoginError> {
        let document = self.read_document()?;
        let is_valid = document.get_relative_age() < 1.0;
        if !document.is_renewal_due()
            || (is_valid && last_failure_time.is_some_and(|time| time.elapsed() < RETRY_INTERVAL))
        {
            return Ok(document.tokens.id_token);
        }
        self.renew_id_token().or_else(|error| {
            *last_failure_time = Some(Instant::now());
            if is_valid { Ok(document.tokens.id_token) } else { Err(error) }
        })
    }

    fn renew_id_token(&self) -> Result<String, LoginError> {
        // A provider may accept a refresh token only once, so concurrent commands must not both redeem it.
        let lock_file = File::create(self.path.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
        let _lock_file = lock_file.map_err(|source| self.create_file_error(source))?;
        let document = self.read_document()?;
        if !document.is_renewal_due() {
            return Ok(document.tokens.id_token);
        }
        let refresh_token = document.tokens.refresh_token.ok_or(OidcError::Expired)?;
        let client = Self::create_client(&document.issuer, &document.client_id);
        let tokens = block_on_new_thread(|| client.refresh_tokens(refresh_token))?;
        self.save_tokens(&client, tokens.clone())?;
        Ok(tokens.id_token)
    }

    fn read_document(&self) -> Result<LoginDocument, LoginError> {
        let document = std::fs::read(&self.path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        document.map_err(|source| self.create_file_error(source))
    }

    fn create_file_error(&self, source: io::Error) -> LoginError {
        LoginError::File { path: self.path.clone(), source }
    }
}
