//! Decides whether a peer's chain leads to a trusted authority.
//!
//! webpki refuses some certificates for their form alone, which OpenSSL and Go accept and common commands make: X.509
//! version 1, and a peer's own certificate that is marked as an authority. It is shown a plain copy of such a one, and
//! makes every check on that, except that the issuer's signature is checked against the original.

use std::sync::Arc;

use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm, TrustAnchor, UnixTime,
};
use rustls::{CertificateError, OtherError, RootCertStore};
use webpki::{EndEntityCert, Error, KeyUsage};

use super::x509::Certificate;

#[derive(Debug)]
pub struct Trust {
    pub roots: RootCertStore,
    pub algorithms: WebPkiSupportedAlgorithms,
    authorities: Vec<CertificateDer<'static>>,
}

impl Trust {
    pub fn new(authorities: Vec<CertificateDer<'static>>, algorithms: WebPkiSupportedAlgorithms) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        Self { roots, algorithms, authorities }
    }

    /// Returns the peer's certificate in a form that webpki can parse.
    pub fn verify<'a>(
        &self,
        leaf: &CertificateDer<'a>,
        intermediates: &[CertificateDer],
        usage: KeyUsage,
        now: UnixTime,
    ) -> Result<CertificateDer<'a>, CertificateError> {
        let check = |leaf: &CertificateDer,
                     intermediates: &[CertificateDer],
                     anchors: &[TrustAnchor],
                     algorithms: &[&dyn SignatureVerificationAlgorithm]| {
            let leaf = EndEntityCert::try_from(leaf)?;
            leaf.verify_for_usage(algorithms, anchors, intermediates, now, usage, None, None).map(|_| ())
        };
        let Err(error) = check(leaf, intermediates, &self.roots.roots, self.algorithms.all) else {
            return Ok(leaf.clone());
        };
        let original = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let (copy, copy_signed) = original.as_plain_leaf();
        let copy = CertificateDer::from(copy);
        let is_trusted_itself =
            (original.is_self_issued() || error == Error::CaUsedAsEndEntity) && self.authorities.contains(leaf);
        let is_for_its_form = matches!(
            error,
            Error::UnsupportedCertVersion | Error::CaUsedAsEndEntity | Error::UnsupportedCriticalExtension
        );
        // A backend's self-signed certificate often has an authority's key usage, and is trusted as it stands.
        let may_sign = original.may_sign() || is_trusted_itself && usage == KeyUsage::server_auth();
        let outcome = match (is_trusted_itself, is_for_its_form) {
            (false, false) => Err(error),
            _ if !may_sign => return Err(CertificateError::InvalidPurpose),
            // Who signed it does not matter. webpki checks the dates and the purposes before it looks for an issuer.
            (true, _) => {
                check(&copy, &[], &[], &[]).or_else(|it| if it == Error::UnknownIssuer { Ok(()) } else { Err(it) })
            }
            (false, true) => {
                let wrap = |&algorithm| OfOriginal { algorithm, copy: &copy_signed, original: original.signed };
                let wrapped: Vec<_> = self.algorithms.all.iter().map(wrap).collect();
                let algorithms: Vec<_> = wrapped.iter().map(|it| it as &dyn SignatureVerificationAlgorithm).collect();
                check(&copy, intermediates, &self.roots.roots, &algorithms)
            }
        };
        outcome.map(|()| copy).map_err(in_rustls_terms)
    }
}

/// Checks a signature on the copy as one on the original. The copy is no authority, so it can only be a chain's end.
#[derive(Debug)]
struct OfOriginal<'a> {
    algorithm: &'a dyn SignatureVerificationAlgorithm,
    copy: &'a [u8],
    original: &'a [u8],
}

impl SignatureVerificationAlgorithm for OfOriginal<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        self.algorithm.verify_signature(key, if message == self.copy { self.original } else { message }, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

/// It chooses the alert that the peer is sent.
fn in_rustls_terms(error: Error) -> CertificateError {
    match error {
        Error::UnknownIssuer => CertificateError::UnknownIssuer,
        Error::InvalidSignatureForPublicKey => CertificateError::BadSignature,
        Error::CertExpired { .. } | Error::InvalidCertValidity => CertificateError::Expired,
        Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
        Error::RequiredEkuNotFoundContext(_) => CertificateError::InvalidPurpose,
        other => CertificateError::Other(OtherError(Arc::new(other))),
    }
}
