//! Gets a TLS 1.3 connection's current traffic secrets out of rustls.
//!
//! rustls gives up keys, but a key update needs the secrets behind them. `KeyLog` tells only the first pair: every
//! connection would have to keep that, and a move would replay as many updates as the peer had cared to make. Instead
//! the suites here watch the provider's HKDF, to which rustls shows the current secrets as it works out those keys.

use std::cell::RefCell;
use std::sync::LazyLock;

use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock};
use rustls::crypto::{CipherSuiteCommon, CryptoProvider, aws_lc_rs, hmac};
use rustls::{SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};

use super::p521::P521;
use super::server_name::AsSent;

thread_local! {
    /// Some only inside `shown_during`.
    static SHOWN: RefCell<Option<Vec<OkmBlock>>> = const { RefCell::new(None) };
}

/// All of the provider's suites, best first.
pub static SUITES: LazyLock<Vec<SupportedCipherSuite>> =
    LazyLock::new(|| aws_lc_rs::ALL_CIPHER_SUITES.iter().map(watched).collect());

pub fn provider(cipher_suites: Vec<SupportedCipherSuite>) -> CryptoProvider {
    let kx_groups = [aws_lc_rs::DEFAULT_KX_GROUPS, &[&P521]].concat();
    CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() }
}

/// The result of `work`, and the secrets from which it derived anything.
pub fn shown_during<T>(work: impl FnOnce() -> T) -> (T, Vec<OkmBlock>) {
    SHOWN.set(Some(Vec::with_capacity(2)));
    let result = work();
    (result, SHOWN.take().unwrap_or_default())
}

fn watched(suite: &SupportedCipherSuite) -> SupportedCipherSuite {
    let common = |plain: &CipherSuiteCommon| CipherSuiteCommon {
        hash_provider: Box::leak(Box::new(AsSent(plain.hash_provider))),
        ..*plain
    };
    match *suite {
        SupportedCipherSuite::Tls12(plain) => SupportedCipherSuite::Tls12(Box::leak(Box::new(Tls12CipherSuite {
            common: common(&plain.common),
            ..*plain
        }))),
        SupportedCipherSuite::Tls13(plain) => SupportedCipherSuite::Tls13(Box::leak(Box::new(Tls13CipherSuite {
            common: common(&plain.common),
            hkdf_provider: Box::leak(Box::new(Watched(plain.hkdf_provider))),
            ..*plain
        }))),
    }
}

struct Watched(&'static dyn Hkdf);

impl Hkdf for Watched {
    fn expander_for_okm(&self, secret: &OkmBlock) -> Box<dyn HkdfExpander> {
        SHOWN.with_borrow_mut(|shown| {
            if let Some(shown) = shown {
                shown.push(secret.clone());
            }
        });
        self.0.expander_for_okm(secret)
    }

    fn extract_from_zero_ikm(&self, salt: Option<&[u8]>) -> Box<dyn HkdfExpander> {
        self.0.extract_from_zero_ikm(salt)
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        self.0.extract_from_secret(salt, secret)
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> hmac::Tag {
        self.0.hmac_sign(key, message)
    }

    fn fips(&self) -> bool {
        self.0.fips()
    }
}
