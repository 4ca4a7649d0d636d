//! The certificates that the TLS port serves, by name. They change one at a time, under any configuration.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::config::Result;

/// The name of the certificate for a client that names no server, or an unknown one.
pub const FALLBACK_NAME: &str = "";
/// A key that is ready to sign takes several times the memory of its DER.
const MOST_PREPARED: usize = 1024;

/// The DER of a key, and then of its chain.
type Identity = Arc<[Arc<[u8]>]>;

#[derive(Default)]
struct Table {
    by_name: HashMap<Box<str>, Identity>,
    /// An issuer or a key that many share is kept once.
    parts: HashSet<Arc<[u8]>>,
    /// By the address of the identity, with the oldest first in `prepared_order`.
    prepared: HashMap<usize, Arc<CertifiedKey>>,
    prepared_order: VecDeque<usize>,
}

#[derive(Default)]
pub struct Certificates(Mutex<Table>);

impl Certificates {
    /// Serves PEM that the master has checked under these names.
    pub fn put(&self, names: Vec<String>, chain: &str, key: &str) -> Result<()> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<std::result::Result<Vec<_>, _>>()?;
        let mut table = self.table();
        let parts = std::iter::once(key.secret_der()).chain(chain.iter().map(|der| &der[..]));
        let identity: Identity = parts.map(|der| table.intern(der)).collect();
        for name in names {
            if let Some(former) = table.by_name.insert(name.as_str().into(), identity.clone()) {
                table.release(former);
            }
        }
        table.release(identity);
        Ok(())
    }

    pub fn remove(&self, names: Vec<String>) {
        let mut table = self.table();
        for name in names {
            if let Some(former) = table.by_name.remove(name.as_str()) {
                table.release(former);
            }
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn intern(&mut self, der: &[u8]) -> Arc<[u8]> {
        self.parts.get(der).cloned().unwrap_or_else(|| {
            let part: Arc<[u8]> = der.into();
            self.parts.insert(part.clone());
            part
        })
    }

    fn release(&mut self, identity: Identity) {
        if Arc::strong_count(&identity) > 1 {
            return;
        }
        let address = address_of(&identity);
        if self.prepared.remove(&address).is_some() {
            self.prepared_order.retain(|other| *other != address);
        }
        // The other reference is the set's own.
        for part in identity.iter().filter(|part| Arc::strong_count(part) == 2) {
            self.parts.remove(part);
        }
    }

    /// By exact name, then by wildcard.
    fn find(&self, name: &str) -> Option<&Identity> {
        let name = name.strip_suffix('.').unwrap_or(name);
        self.by_name.get(name).or_else(|| self.by_name.get(format!("*.{}", name.split_once('.')?.1).as_str()))
    }

    fn prepare(&mut self, identity: &Identity) -> Option<Arc<CertifiedKey>> {
        let address = address_of(identity);
        if let Some(prepared) = self.prepared.get(&address) {
            return Some(prepared.clone());
        }
        let (key, chain) = identity.split_first()?;
        let key = aws_lc_rs::sign::any_supported_type(&PrivateKeyDer::try_from(&key[..]).ok()?).ok()?;
        // The master has matched the key to the certificate. rustls's own check would refuse an X.509 version 1 one.
        let prepared = Arc::new(CertifiedKey::new(chain.iter().map(|der| der.to_vec().into()).collect(), key));
        if self.prepared.len() == MOST_PREPARED {
            self.prepared.remove(&self.prepared_order.pop_front()?);
        }
        self.prepared.insert(address, prepared.clone());
        self.prepared_order.push_back(address);
        Some(prepared)
    }
}

fn address_of(identity: &Identity) -> usize {
    identity.as_ptr().addr()
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut table = self.table();
        let named = hello.server_name().and_then(|name| table.find(name));
        let identity = named.or_else(|| table.by_name.get(FALLBACK_NAME))?.clone();
        table.prepare(&identity)
    }
}

/// rustls asks for this. It shows no key.
impl std::fmt::Debug for Certificates {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Certificates")
    }
}
