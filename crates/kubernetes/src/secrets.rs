//! Generates the chart's Secrets within the cluster, so that its rendered manifests contain nothing random.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use serde::Deserialize;
use stemloop_coordinator::auth::generate_secret;

use crate::certificate::ServerCertificate;
use crate::error::Error;

/// The key of the token file in a Secret of tokens.
const TOKEN_FILE_KEY: &str = "tokens";

/// A Secret that must exist.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretSpec {
    /// The Secret's name.
    pub name: String,
    content: SecretContent,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SecretContent {
    /// The role of each token, by its name.
    Tokens(BTreeMap<String, String>),
    /// The hosts of a certificate.
    Certificate(Vec<String>),
}

impl SecretSpec {
    /// Creates or updates the Secret in `namespace`. It keeps every existing secret and certificate.
    pub async fn apply(&self, client: Client, namespace: &str) -> Result<(), Error> {
        let api = Api::<Secret>::namespaced(client, namespace);
        match api.get_opt(&self.name).await? {
            Some(existing) => api.replace(&self.name, &PostParams::default(), &self.build_secret(existing)?).await?,
            None => api.create(&PostParams::default(), &self.create_secret()?).await?,
        };
        Ok(())
    }

    /// Returns the Secret with new values.
    pub fn create_secret(&self) -> Result<Secret, Error> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let type_ = matches!(self.content, SecretContent::Certificate(_)).then(|| "kubernetes.io/tls".to_owned());
        self.build_secret(Secret { metadata, type_, ..Secret::default() })
    }

    fn build_secret(&self, existing: Secret) -> Result<Secret, Error> {
        let existing_data = existing.data.clone().unwrap_or_default();
        let mut data = BTreeMap::new();
        match &self.content {
            SecretContent::Tokens(roles) => {
                let mut token_file = String::new();
                for (name, role) in roles {
                    let secret = existing_data.get(name).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
                    let secret = secret.unwrap_or_else(generate_secret);
                    token_file += &format!("{name} {role} {secret}\n");
                    data.insert(name.as_str(), secret);
                }
                data.insert(TOKEN_FILE_KEY, token_file);
            }
            SecretContent::Certificate(_) if !existing_data.is_empty() => return Ok(existing),
            SecretContent::Certificate(hosts) => {
                let ServerCertificate { authority_pem, certificate, key } = ServerCertificate::generate(hosts.clone())?;
                data.extend([
                    ("ca.crt", authority_pem),
                    ("tls.crt", certificate.pem()),
                    ("tls.key", key.serialize_pem()),
                ]);
            }
        }
        let data = data.into_iter().map(|(key, text)| (key.to_owned(), ByteString(text.into_bytes())));
        Ok(Secret { data: Some(data.collect()), ..existing })
    }
}
