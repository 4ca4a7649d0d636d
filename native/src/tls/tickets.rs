//! Session tickets under keys that every worker shares, so that a session resumes on any of them.

use std::sync::{Arc, RwLock};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{Digest, SHA256, digest};
use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use rustls::server::ProducesTickets;

const NAME_LENGTH: usize = 16;
const LIFETIME_SECONDS: u32 = 2 * 60 * 60;

#[derive(Debug)]
struct Key {
    name: [u8; NAME_LENGTH],
    cipher: LessSafeKey,
}

/// A ticket is the key's name, a random nonce, and the sealed session.
#[derive(Debug, Default)]
pub struct Tickets {
    keys: RwLock<Vec<Key>>,
}

impl Tickets {
    /// Each secret is 48 bytes: a name and a key. New tickets are sealed with the first.
    pub fn set_keys<'a>(&self, secrets: impl Iterator<Item = &'a [u8]>) -> Option<()> {
        let parse = |secret: &[u8]| {
            let (name, key) = secret.split_first_chunk()?;
            Some(Key { name: *name, cipher: LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?) })
        };
        *self.keys.write().ok()? = secrets.map(parse).collect::<Option<_>>()?;
        Some(())
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let keys = self.keys.read().ok()?;
        let key = keys.first()?;
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let mut sealed = session.to_vec();
        key.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(key.name), &mut sealed)
            .ok()?;
        Some([&key.name[..], &nonce, &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (name, rest) = ticket.split_first_chunk::<NAME_LENGTH>()?;
        let (nonce, sealed) = rest.split_first_chunk()?;
        let keys = self.keys.read().ok()?;
        let key = keys.iter().find(|key| key.name == *name)?;
        let mut sealed = sealed.to_vec();
        let session = key.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut sealed);
        session.ok().map(|session| session.to_vec())
    }
}

/// Tickets that open only under the rule for client certificates that issued them. New keys are not enough when the
/// rule changes: a handshake that began under the old one would seal its ticket with them.
#[derive(Debug)]
pub struct RuleTickets {
    tickets: Arc<Tickets>,
    rule: Digest,
}

impl RuleTickets {
    pub fn new(tickets: Arc<Tickets>, client_ca: Option<&str>, required: bool) -> Self {
        Self { tickets, rule: digest(&SHA256, format!("{required} {client_ca:?}").as_bytes()) }
    }
}

impl ProducesTickets for RuleTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.tickets.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.tickets.encrypt(&[self.rule.as_ref(), session].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.tickets.decrypt(ticket)?.strip_prefix(self.rule.as_ref()).map(<[u8]>::to_vec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_keys(seeds: &[u8]) -> Tickets {
        let secrets: Vec<_> = seeds.iter().map(|seed| [*seed; 48]).collect();
        let tickets = Tickets::default();
        tickets.set_keys(secrets.iter().map(|secret| &secret[..])).unwrap();
        tickets
    }

    #[test]
    fn a_ticket_opens_wherever_its_key_is_still_held() {
        let ticket = with_keys(&[1]).encrypt(b"session").unwrap();
        assert_eq!(with_keys(&[2, 1]).decrypt(&ticket).unwrap(), b"session");
        assert_eq!(with_keys(&[3, 2]).decrypt(&ticket), None);
    }

    #[test]
    fn a_changed_or_cut_ticket_does_not_open() {
        let tickets = with_keys(&[1]);
        let ticket = tickets.encrypt(b"session").unwrap();
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!(tickets.decrypt(&changed), None);
            assert_eq!(tickets.decrypt(&ticket[..at]), None);
        }
    }
}
