//! Generates a server certificate with its own certificate authority.

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

/// A certificate that does not expire, since its authority's key is discarded and it cannot be renewed.
pub(crate) struct ServerCertificate {
    pub authority_pem: String,
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl ServerCertificate {
    /// `hosts` are DNS names and IP addresses.
    pub fn generate(hosts: Vec<String>) -> Result<Self, rcgen::Error> {
        let mut authority_params = CertificateParams::default();
        authority_params.distinguished_name.push(DnType::CommonName, "stemloop authority");
        authority_params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority_params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority_params, KeyPair::generate()?)?;

        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, "stemloop");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &authority)?, authority_pem: authority.pem(), key })
    }
}
