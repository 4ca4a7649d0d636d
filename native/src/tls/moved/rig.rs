//! One of our sessions, with a rustls connection on the provider's own suites as its peer.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use rustls::crypto::tls13::OkmBlock;
use rustls::crypto::{CipherSuiteCommon, aws_lc_rs};
use rustls::sign::SingleCertAndKey;
use rustls::{
    ClientConfig, ClientConnection, Connection, ContentType, KeyLog, ServerConfig, ServerConnection, Side,
    SupportedCipherSuite, Tls13CipherSuite,
};

use super::Moved;
use super::keys::{Keys, Output};
use crate::codec::{Reader, Writer};
use crate::fault::Fault;
use crate::tls::certificates::{Certificates, FALLBACK_NAME};
use crate::tls::config::{ServerOptions, client_configs, identity, server_config};
use crate::tls::secrets::{SUITES, provider};
use crate::tls::session::{self, Session};
use crate::tls::verifier::BackendVerifier;

/// A key and its certificate.
static PEM: LazyLock<String> = LazyLock::new(|| {
    let arguments = "req -x509 -config /dev/null -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
                     -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout -";
    String::from_utf8(Command::new("openssl").args(arguments.split(' ')).output().unwrap().stdout).unwrap()
});

#[derive(Debug, Default)]
struct Logged(Mutex<Vec<(String, Vec<u8>)>>);

impl KeyLog for Logged {
    fn log(&self, label: &str, _random: &[u8], secret: &[u8]) {
        self.0.lock().unwrap().push((label.into(), secret.into()));
    }
}

pub struct Rig {
    pub ours: Box<dyn Session>,
    pub peer: Connection,
    pub side: Side,
    pub suite: &'static Tls13CipherSuite,
    logged: Arc<Logged>,
}

/// Each suite of TLS 1.3, with us on either side.
pub fn each_kind() -> Vec<(SupportedCipherSuite, Side)> {
    let suites = aws_lc_rs::ALL_CIPHER_SUITES.iter().filter(|suite| suite.tls13().is_some());
    let kinds: Vec<_> = suites.flat_map(|suite| [(*suite, Side::Server), (*suite, Side::Client)]).collect();
    assert_eq!(kinds.len(), 6);
    kinds
}

pub fn each_rig() -> impl Iterator<Item = Rig> {
    each_kind().into_iter().map(Rig::new)
}

pub fn saved(moved: &Moved) -> Vec<u8> {
    let mut writer = Writer::default();
    moved.save(&mut writer);
    writer.0.to_vec()
}

pub fn record(keys: &mut Keys, kind: ContentType, content: &[u8]) -> Vec<u8> {
    let mut buffer = Vec::new();
    keys.seal(kind, content, &mut Output { buffer: &mut buffer, length: 0 }).unwrap();
    buffer
}

fn our_session(side: Side) -> Box<dyn Session> {
    if side == Side::Client {
        let config = client_configs(&PEM, None).unwrap().choose(false, true);
        return session::connect(config, "localhost".into()).unwrap();
    }
    let certificates = Arc::new(Certificates::default());
    certificates.put(vec![FALLBACK_NAME.into()], &PEM, &PEM).unwrap();
    let suites = SUITES.iter().map(|suite| suite.suite().into()).collect();
    let options =
        ServerOptions { certificates, suites, protocols: vec![], client_ca: None, requires_client_certificate: false };
    session::accept(Arc::new(server_config(options, Arc::default()).unwrap()), &[]).unwrap()
}

fn server_with(suite: SupportedCipherSuite) -> ServerConfig {
    let builder = ServerConfig::builder_with_provider(Arc::new(provider(vec![suite])));
    let certificate = Arc::new(SingleCertAndKey::from(identity(&PEM, &PEM).unwrap()));
    builder.with_protocol_versions(&[suite.version()]).unwrap().with_no_client_auth().with_cert_resolver(certificate)
}

fn client_with(suite: SupportedCipherSuite) -> ClientConfig {
    let provider = Arc::new(provider(vec![suite]));
    let verifier = Arc::new(BackendVerifier::Unverified(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[suite.version()]).unwrap();
    builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
}

impl Rig {
    /// The handshake is over, but a peer that is a server has yet to send its tickets.
    pub fn new((suite, side): (SupportedCipherSuite, Side)) -> Self {
        Self::around(our_session(side), suite, side)
    }

    /// We are a server whose rustls changes its key after `limit` records.
    pub fn with_limit(limit: u64) -> Self {
        let plain = SUITES[0].tls13().unwrap();
        let common = CipherSuiteCommon { confidentiality_limit: limit, ..plain.common };
        let mut config = server_with((&*Box::leak(Box::new(Tls13CipherSuite { common, ..*plain }))).into());
        config.enable_secret_extraction = true;
        Self::around(session::accept(Arc::new(config), &[]).unwrap(), aws_lc_rs::ALL_CIPHER_SUITES[0], Side::Server)
    }

    fn around(ours: Box<dyn Session>, suite: SupportedCipherSuite, side: Side) -> Self {
        let logged = Arc::new(Logged::default());
        let mut peer: Connection = if side == Side::Server {
            let mut config = client_with(suite);
            config.key_log = logged.clone();
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap().into()
        } else {
            let mut config = server_with(suite);
            config.key_log = logged.clone();
            ServerConnection::new(Arc::new(config)).unwrap().into()
        };
        peer.set_buffer_limit(None);
        let mut rig = Self { ours, peer, side, suite: suite.tls13().unwrap(), logged };
        while rig.ours.state().unwrap().is_handshaking() {
            assert!(!rig.ours.can_move());
            let flight = rig.peer_writes(b"");
            let (_, reply) = rig.open(&flight).unwrap();
            rig.peer_reads(&reply).unwrap();
        }
        rig
    }

    /// The peer's first keys, with which a test writes in its place.
    pub fn peer_keys(&self) -> Keys {
        let label = if self.side == Side::Server { "CLIENT_TRAFFIC_SECRET_0" } else { "SERVER_TRAFFIC_SECRET_0" };
        let logged = self.logged.0.lock().unwrap();
        Keys::new(self.suite, OkmBlock::new(&logged.iter().find(|(name, _)| name == label).unwrap().1), 0).unwrap()
    }

    pub fn moved(self) -> Self {
        self.moved_with(|_| {})
    }

    /// Moves our session through its saved form, and lets `inspect` see it on arrival.
    pub fn moved_with(self, inspect: impl FnOnce(&mut Moved)) -> Self {
        assert!(self.ours.can_move());
        let bytes = saved(&self.ours.into_moved().unwrap());
        let mut reader = Reader(&bytes);
        let mut ours = Moved::restore(&mut reader).unwrap();
        assert!(reader.0.is_empty());
        inspect(&mut ours);
        Self { ours, ..self }
    }

    /// The plaintext, and what the protocol answers.
    pub fn open(&mut self, wire: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Fault> {
        let mut records = [self.ours.unprocessed(), wire].concat();
        let (mut out, mut reply) = (vec![0; records.len()], Vec::new());
        let length = self.ours.open(&mut records, &mut out, &mut reply)?;
        out.truncate(length);
        Ok((out, reply))
    }

    pub fn seal(&mut self, plaintext: Option<&[u8]>) -> Result<Vec<u8>, Fault> {
        self.ours.seal(plaintext, &mut Vec::new()).map(<[u8]>::to_vec)
    }

    /// All that the peer has to send, `plaintext` last.
    pub fn peer_writes(&mut self, plaintext: &[u8]) -> Vec<u8> {
        self.peer.writer().write_all(plaintext).unwrap();
        let mut wire = Vec::new();
        while self.peer.wants_write() {
            self.peer.write_tls(&mut wire).unwrap();
        }
        wire
    }

    pub fn peer_reads(&mut self, mut wire: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let mut plaintext = Vec::new();
        while !wire.is_empty() {
            assert_ne!(self.peer.read_tls(&mut wire).unwrap(), 0);
            let start = plaintext.len();
            plaintext.resize(start + self.peer.process_new_packets()?.plaintext_bytes_to_read(), 0);
            self.peer.reader().read_exact(&mut plaintext[start..]).unwrap();
        }
        Ok(plaintext)
    }

    pub fn assert_receives(&mut self, plaintext: &[u8]) {
        let wire = self.peer_writes(plaintext);
        assert!(self.open(&wire).unwrap() == (plaintext.to_vec(), Vec::new()));
    }

    /// Returns the records.
    pub fn assert_sends(&mut self, plaintext: &[u8]) -> Vec<u8> {
        let wire = self.seal(Some(plaintext)).unwrap();
        assert!(self.peer_reads(&wire).unwrap() == plaintext);
        wire
    }

    pub fn assert_talks(&mut self) {
        self.assert_sends(b"to the peer");
        self.assert_receives(b"from the peer");
    }
}
