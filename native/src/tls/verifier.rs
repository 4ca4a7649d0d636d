//! The checks on a client's or a backend's certificate, and on its proof that it holds the key.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::{KeyUsage, RawPublicKeyEntity};

use super::failure::note_refused;
use super::server_name::as_sent;
use super::trust::Trust;
use super::x509::Certificate;

type Proof = Result<HandshakeSignatureValid, Error>;

#[derive(Debug)]
pub enum BackendVerifier {
    Trusting(Trust),
    /// Accepts any certificate from a peer that proves to hold its key.
    Unverified(WebPkiSupportedAlgorithms),
}

impl BackendVerifier {
    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        match self {
            Self::Trusting(Trust { algorithms, .. }) | Self::Unverified(algorithms) => algorithms,
        }
    }
}

impl ServerCertVerifier for BackendVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Self::Trusting(trust) = self {
            let verified = trust.verify(leaf, intermediates, KeyUsage::server_auth(), now).map_err(Error::from);
            verified
                .and_then(|verified| verify_server_name(&ParsedCertificate::try_from(&verified)?, name))
                .inspect_err(|_| note_refused(leaf))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Proof {
        verify_tls12(message, leaf, signed, self.algorithms())
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Proof {
        verify_tls13_signature_with_raw_key(message, &public_key(leaf)?, signed, self.algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms().supported_schemes()
    }
}

#[derive(Debug)]
pub struct ClientVerifier {
    trust: Trust,
    subjects: Vec<DistinguishedName>,
    is_required: bool,
}

impl ClientVerifier {
    pub fn new(trust: Trust, is_required: bool) -> Self {
        Self { subjects: trust.roots.subjects(), trust, is_required }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust.verify(leaf, intermediates, KeyUsage::client_auth(), now).inspect_err(|_| note_refused(leaf))?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Proof {
        verify_tls12(&as_sent(message), leaf, signed, &self.trust.algorithms)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Proof {
        verify_tls13_signature_with_raw_key(message, &public_key(leaf)?, signed, &self.trust.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.algorithms.supported_schemes()
    }
}

/// rustls's own checks of a signature would refuse to parse X.509 version 1.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'_>, CertificateError> {
    Ok(Certificate::parse(certificate).ok_or(CertificateError::BadEncoding)?.public_key().into())
}

fn verify_tls12(
    message: &[u8],
    certificate: &[u8],
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Proof {
    let key = public_key(certificate)?;
    let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    // In TLS 1.2 a scheme does not name its curve, so it stands for several algorithms.
    let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    of_scheme
        .flat_map(|(_, algorithms)| *algorithms)
        .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
        .then(HandshakeSignatureValid::assertion)
        .ok_or(CertificateError::BadSignature.into())
}
