//! Serves a client whose SNI is no host name, such as `app.test:443` or `[::1]`, with the default certificate.
//!
//! rustls refuses such a hello, and has no setting for it. So the name is overwritten with a valid one before rustls
//! parses it, and put back wherever the hello is hashed or its signature checked. The transcript is then what was on
//! the wire. If rustls ever reads it in another way, the handshake of such a client fails, and no other is touched.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::pki_types::ServerName;

const CHANGE_CIPHER_SPEC: &[u8] = &[20, 3, 3, 0, 1, 1];
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
/// After the message's header, the version and the random.
const SESSION_ID_AT: usize = 4 + 2 + 32;
const SERVER_NAME: [u8; 2] = [0, 0];
/// The lengths of the list and of its one name, with the name's type between them.
const BEFORE_NAME: usize = 2 + 1 + 2;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Renaming>>> = const { RefCell::new(None) };
}

/// A hello up to the end of its name, as rustls sees it and as the client sent it.
pub struct Renaming {
    shown: Vec<u8>,
    sent: Vec<u8>,
}

/// Renames the hello that `records` start with, if it needs that.
pub fn rename(records: &mut [u8]) -> Option<Rc<Renaming>> {
    // A second hello, after a HelloRetryRequest, may follow this record.
    let start = if records.starts_with(CHANGE_CIPHER_SPEC) { CHANGE_CIPHER_SPEC.len() } else { 0 };
    let [HANDSHAKE, _, _, high, low, rest @ ..] = &mut records[start..] else { return None };
    let hello = rest.get_mut(..usize::from(u16::from_be_bytes([*high, *low])))?;
    let name = find_name(hello).filter(|name| ServerName::try_from(&hello[name.clone()]).is_err())?;
    let sent = hello[..name.end].to_vec();
    for (at, byte) in hello[name.clone()].iter_mut().enumerate() {
        *byte = if at % 32 == 31 { b'.' } else { b'_' };
    }
    Some(Rc::new(Renaming { shown: hello[..name.end].to_vec(), sent }))
}

fn find_name(hello: &[u8]) -> Option<Range<usize>> {
    let after = |at: usize, width: usize| {
        let length = hello.get(at..at + width)?.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte));
        Some(at + width + length).filter(|end| *end <= hello.len())
    };
    hello.first().filter(|kind| **kind == CLIENT_HELLO)?;
    // The session's id, the suites, the compression methods, and the length of the extensions.
    let mut at = after(after(after(SESSION_ID_AT, 1)?, 2)?, 1)? + 2;
    while hello.get(at..at + 2)? != SERVER_NAME {
        at = after(at + 2, 2)?;
    }
    let start = at + 4 + BEFORE_NAME;
    Some(start..after(start - 2, 2)?)
}

/// While `work` runs, `as_sent` undoes this renaming.
pub fn during<T>(renaming: Option<Rc<Renaming>>, work: impl FnOnce() -> T) -> T {
    if renaming.is_none() {
        return work();
    }
    CURRENT.set(renaming);
    let result = work();
    CURRENT.set(None);
    result
}

pub fn as_sent(transcript: &[u8]) -> Cow<'_, [u8]> {
    CURRENT.with_borrow(|renaming| {
        let restored =
            renaming.as_ref().and_then(|it| Some([&it.sent, transcript.strip_prefix(&it.shown[..])?].concat()));
        restored.map_or(transcript.into(), Cow::Owned)
    })
}

/// A suite's hash, which sees a renamed hello as it was sent.
pub struct AsSent(pub &'static dyn Hash);

impl Hash for AsSent {
    fn start(&self) -> Box<dyn Context> {
        if CURRENT.with_borrow(Option::is_some) { Box::new(Restoring(self.0.start())) } else { self.0.start() }
    }

    fn hash(&self, data: &[u8]) -> Output {
        self.0.hash(data)
    }

    fn output_len(&self) -> usize {
        self.0.output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0.algorithm()
    }
}

struct Restoring(Box<dyn Context>);

impl Context for Restoring {
    fn fork_finish(&self) -> Output {
        self.0.fork_finish()
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(Self(self.0.fork()))
    }

    fn finish(self: Box<Self>) -> Output {
        self.0.finish()
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(&as_sent(data));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello_for(name: &[u8]) -> Vec<u8> {
        let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        let list = sized(&[&[0][..], &sized(name)].concat());
        let extensions = sized(&[&[0, 23, 0, 0][..], &SERVER_NAME, &sized(&list), &[0, 35, 0, 0]].concat());
        let body = [&[3, 3][..], &[7; 32], &[0], &sized(&[0x13, 1]), &[1, 0], &extensions].concat();
        [&[HANDSHAKE, 3, 1][..], &sized(&[&[CLIENT_HELLO, 0][..], &sized(&body)].concat())].concat()
    }

    #[test]
    fn only_an_invalid_name_is_replaced_and_the_transcript_has_the_original() {
        for name in ["app.test", "a_b.test.", "127.0.0.1", "::1"] {
            assert!(rename(&mut hello_for(name.as_bytes())).is_none());
        }
        for length in 1..=253 {
            let sent = hello_for(&vec![b'/'; length]);
            let mut shown = sent.clone();
            let renaming = rename(&mut shown);
            assert!(renaming.is_some() && rename(&mut shown).is_none());
            assert_eq!(during(renaming, || as_sent(&shown[5..])), &sent[5..]);
            assert_eq!(as_sent(&shown[5..]), &shown[5..]);
        }
    }

    #[test]
    fn a_damaged_hello_does_no_harm() {
        let whole = hello_for(b"app.test:443");
        for at in 0..whole.len() {
            assert!(rename(&mut whole[..at].to_vec()).is_none());
            for byte in 0..=255 {
                let mut damaged = whole.clone();
                damaged[at] = byte;
                let sent = damaged.clone();
                let renaming = rename(&mut damaged);
                assert_eq!(during(renaming, || as_sent(&damaged[5..])), &sent[5..]);
            }
        }
    }
}
