//! The access file, with the signing keys of its issuers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use stemloop_config::access::{AccessConfig, IssuerConfig};
use stemloop_oidc::{Provider, ProviderConfig, TokenVerifier};

use super::error::CredentialError;
use super::reloading::ReloadingFiles;

/// The teams and issuers of a coordinator. They are reloaded when their file changes.
pub struct AccessFile {
    config: ReloadingFiles<AccessConfig, 1>,
    /// By issuer name. They outlive a reload, so that one during an outage keeps the cached keys.
    verifiers: Mutex<HashMap<String, Arc<TokenVerifier>>>,
}

impl AccessFile {
    /// Loads the file at `path`. It contacts no issuer.
    pub fn load(path: PathBuf) -> Result<Self, CredentialError> {
        let config = ReloadingFiles::load([path], |[path], [text]| Ok(AccessConfig::parse(path, text)?))?;
        Ok(Self { config, verifiers: Mutex::default() })
    }

    pub(super) fn get_config(&self) -> Arc<AccessConfig> {
        self.config.get_value()
    }

    pub(super) fn get_verifier(&self, issuer: &IssuerConfig) -> Arc<TokenVerifier> {
        let config = ProviderConfig {
            issuer: issuer.url.clone(),
            jwks_url: issuer.jwks_url.clone(),
            ca_path: issuer.ca_path.clone(),
            token_path: issuer.token_path.clone(),
        };
        let mut verifiers = self.verifiers.lock().unwrap_or_else(PoisonError::into_inner);
        if verifiers.get(&issuer.name).is_none_or(|verifier| *verifier.get_provider().get_config() != config) {
            verifiers.insert(issuer.name.clone(), Arc::new(TokenVerifier::new(Provider::new(config))));
        }
        verifiers[&issuer.name].clone()
    }
}
