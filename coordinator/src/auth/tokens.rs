//! Bearer tokens. A token file has a name, a role and a secret on each line.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use stemloop_core::Digest;
use stemloop_core::access::Role;

use super::error::{CredentialError, InvalidSecretError, MIN_SECRET_LENGTH, TokenLineError};
use super::principal::{Credential, Principal};
use super::reloading::ReloadingFiles;

/// The key is the digest of the secret, so that the duration of a lookup reveals nothing about the secret.
type PrincipalMap = HashMap<Digest, Principal>;

/// The tokens that a coordinator accepts. Clones share their state.
#[derive(Clone)]
pub struct Tokens(Arc<TokenSource>);

enum TokenSource {
    File(ReloadingFiles<PrincipalMap, 1>),
    Memory(PrincipalMap),
}

impl Tokens {
    /// Loads a token file, which is reloaded when it changes.
    pub fn from_file(path: PathBuf) -> Result<Self, CredentialError> {
        Ok(Self(Arc::new(TokenSource::File(ReloadingFiles::load([path], parse_token_file)?))))
    }

    /// Creates anonymous tokens that exist only in this process.
    pub fn from_secrets(secrets: &[(Role, &str)]) -> Result<Self, InvalidSecretError> {
        let mut principals = PrincipalMap::new();
        for &(role, secret) in secrets {
            let digest = hash_secret(secret)?;
            principals.insert(digest, Principal::new(None, role, Credential::Secret(digest)));
        }
        Ok(Self(Arc::new(TokenSource::Memory(principals))))
    }

    /// Returns the number of times that the token file has been reloaded.
    pub(super) fn get_revision(&self) -> u64 {
        match &*self.0 {
            TokenSource::File(file) => file.get_revision(),
            TokenSource::Memory(_) => 0,
        }
    }

    pub(super) fn find_principal(&self, secret_digest: Digest) -> Option<Principal> {
        match &*self.0 {
            TokenSource::File(file) => file.get_value().get(&secret_digest).cloned(),
            TokenSource::Memory(principals) => principals.get(&secret_digest).cloned(),
        }
    }
}

/// Returns 256 bits from the operating system's random number generator, in hexadecimal.
pub fn generate_secret() -> String {
    stemloop_store::install_crypto_provider();
    let mut bytes = [0; 32];
    let provider = CryptoProvider::get_default().expect("install_crypto_provider sets the default provider");
    provider.secure_random.fill(&mut bytes).expect("the operating system provides random bytes");
    bytes.map(|byte| format!("{byte:02x}")).concat()
}

fn hash_secret(secret: &str) -> Result<Digest, InvalidSecretError> {
    if secret.len() < MIN_SECRET_LENGTH || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(InvalidSecretError);
    }
    Ok(Digest::from_content(secret.as_bytes()))
}

fn parse_token_file([path]: &[PathBuf; 1], [text]: &[String; 1]) -> Result<PrincipalMap, CredentialError> {
    let mut principals = PrincipalMap::new();
    for (line_number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        insert_token_line(&mut principals, line).map_err(|source| CredentialError::InvalidTokenLine {
            path: path.clone(),
            line_number,
            source,
        })?;
    }
    if principals.is_empty() { Err(CredentialError::NoTokens(path.clone())) } else { Ok(principals) }
}

/// Ignores a blank line. A field that starts with `#` begins a comment.
fn insert_token_line(principals: &mut PrincipalMap, line: &str) -> Result<(), TokenLineError> {
    let fields: Vec<&str> = line.split_whitespace().take_while(|field| !field.starts_with('#')).collect();
    let (name, role, secret) = match fields[..] {
        [] => return Ok(()),
        [name, role, secret] => (name, role, secret),
        _ => return Err(TokenLineError::WrongFieldCount),
    };
    let role = role.parse().map_err(|_| TokenLineError::UnknownRole)?;
    let digest = hash_secret(secret)?;
    match principals.insert(digest, Principal::new(Some(name.to_owned()), role, Credential::Secret(digest))) {
        Some(_) => Err(TokenLineError::DuplicateSecret),
        None => Ok(()),
    }
}
