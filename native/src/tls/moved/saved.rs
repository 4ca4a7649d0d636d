//! A moved connection as bytes, for the process that takes it over. `docs/architecture.md` has the format.

use rustls::Side;
use rustls::crypto::tls13::OkmBlock;

use super::keys::Keys;
use super::{Input, MAX_MESSAGE, MESSAGE_HEADER, Moved};
use crate::codec::{Reader, Writer};
use crate::tls::secrets::SUITES;
use crate::tls::session::MAX_UNPROCESSED;

impl Moved {
    /// All of its state, secrets included. Only for one that can move.
    pub fn save(&self, writer: &mut Writer) {
        writer.number(u16::from(self.incoming.suite.common.suite));
        for keys in [&self.incoming, &self.outgoing] {
            writer.number(keys.sequence).bytes(keys.secret.as_ref());
        }
        writer.number(self.side == Side::Client).number(self.input == Input::Closed).number(self.has_said_goodbye);
        writer.number(self.owes_update).number(self.awaits_update).number(self.fruitless).number(self.warnings);
        writer.bytes(&self.unprocessed).bytes(&self.message).bytes(&self.inherited);
    }

    pub fn restore(reader: &mut Reader) -> Option<Box<Self>> {
        let id: u16 = reader.number()?;
        let suite = SUITES.iter().find(|suite| u16::from(suite.suite()) == id)?.tls13()?;
        let mut keys = || {
            let sequence = reader.number()?;
            let secret = reader.bytes().filter(|secret| secret.len() == suite.common.hash_provider.output_len())?;
            Keys::new(suite, OkmBlock::new(secret), sequence)
        };
        Some(Box::new(Self {
            incoming: keys()?,
            outgoing: keys()?,
            record_limit: suite.common.confidentiality_limit,
            side: if reader.flag()? { Side::Client } else { Side::Server },
            input: if reader.flag()? { Input::Closed } else { Input::Open },
            has_said_goodbye: reader.flag()?,
            owes_update: reader.flag()?,
            awaits_update: reader.flag()?,
            fruitless: reader.number()?,
            warnings: reader.number()?,
            unprocessed: reader.bytes().filter(|bytes| bytes.len() <= MAX_UNPROCESSED)?.to_vec(),
            message: reader.bytes().filter(|bytes| bytes.len() < MESSAGE_HEADER + MAX_MESSAGE)?.to_vec(),
            inherited: reader.bytes()?.to_vec(),
        }))
    }
}
