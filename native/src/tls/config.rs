//! rustls configurations, from PEM text that the master has already checked.

use std::error::Error;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

use super::certificates::Certificates;
use super::secrets::{SUITES, provider};
use super::tickets::{RuleTickets, Tickets};
use super::trust::Trust;
use super::verifier::{BackendVerifier, ClientVerifier};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub struct ServerOptions {
    pub certificates: Arc<Certificates>,
    /// By their numbers in the IANA registry, best first. A version of TLS with no suite here is off.
    pub suites: Vec<u16>,
    pub protocols: Vec<String>,
    /// The authorities of client certificates, if clients are asked for one.
    pub client_ca: Option<String>,
    pub requires_client_certificate: bool,
}

pub fn identity(chain: &str, key: &str) -> Result<CertifiedKey> {
    let key = aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    // The master has matched the key to the certificate. rustls's own check would refuse an X.509 version 1 one.
    Ok(CertifiedKey::new(certificates(chain)?, key))
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<_, _>>()?)
}

fn trust(pem: &str, provider: &CryptoProvider) -> Result<Trust> {
    let trust = Trust::new(certificates(pem)?, provider.signature_verification_algorithms);
    if trust.roots.is_empty() { Err("none of the authorities can be used".into()) } else { Ok(trust) }
}

pub fn server_config(options: ServerOptions, tickets: Arc<Tickets>) -> Result<ServerConfig> {
    let find_suite = |id: &u16| SUITES.iter().find(|suite| u16::from(suite.suite()) == *id);
    let cipher_suites: Vec<_> = options.suites.iter().filter_map(find_suite).copied().collect();
    let mut versions = rustls::ALL_VERSIONS.to_vec();
    versions.retain(|version| cipher_suites.iter().any(|suite| suite.version() == *version));
    let provider = Arc::new(provider(cipher_suites));

    let verifier = match &options.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(pem) => Arc::new(ClientVerifier::new(trust(pem, &provider)?, options.requires_client_certificate)),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(options.certificates);
    config.alpn_protocols = options.protocols.into_iter().map(String::into_bytes).collect();
    config.ignore_client_order = true;
    config.enable_secret_extraction = true;
    config.ticketer =
        Arc::new(RuleTickets::new(tickets, options.client_ca.as_deref(), options.requires_client_certificate));
    // A session kept by one worker would be unknown to the others.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(config)
}

/// For connections that show one identity, or none. Of each pair, the first offers HTTP/1.1 alone, and the second HTTP/2 before it.
pub struct ClientConfigs {
    verified: [Arc<ClientConfig>; 2],
    unverified: [Arc<ClientConfig>; 2],
}

impl ClientConfigs {
    pub fn choose(&self, offers_http2: bool, is_unverified: bool) -> Arc<ClientConfig> {
        let pair = if is_unverified { &self.unverified } else { &self.verified };
        pair[usize::from(offers_http2)].clone()
    }
}

pub fn client_configs(ca: &str, identity: Option<CertifiedKey>) -> Result<ClientConfigs> {
    let provider = Arc::new(provider(SUITES.clone()));
    let verifier = BackendVerifier::Trusting(trust(ca, &provider)?);
    let any_certificate = BackendVerifier::Unverified(provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    // Every connection proves afresh who holds the port.
    config.resumption = Resumption::disabled();
    config.enable_secret_extraction = true;
    let verified = with_each_offer(&config);
    config.dangerous().set_certificate_verifier(Arc::new(any_certificate));
    Ok(ClientConfigs { verified, unverified: with_each_offer(&config) })
}

fn with_each_offer(config: &ClientConfig) -> [Arc<ClientConfig>; 2] {
    let offering = |protocols: &[&str]| {
        let mut config = config.clone();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Arc::new(config)
    };
    [offering(&["http/1.1"]), offering(&["h2", "http/1.1"])]
}
