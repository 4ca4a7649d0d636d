//! As much of a certificate's DER as it takes to verify those that webpki will not parse or accept as a peer's own.

const SEQUENCE: u8 = 0x30;
const VERSION_TAG: u8 = 0xa0;
const EXTENSIONS_TAG: u8 = 0xa3;
const VERSION_3: &[u8] = &[VERSION_TAG, 3, 2, 1, 2];
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const CERTIFICATE_POLICIES: &[u8] = &[0x55, 0x1d, 32];
const DIGITAL_SIGNATURE: u8 = 0x80;

#[derive(Clone, Copy)]
struct Element<'a> {
    whole: &'a [u8],
    content: &'a [u8],
}

pub struct Certificate<'a> {
    /// What its issuer signed.
    pub signed: &'a [u8],
    /// The serial number, the signature's algorithm, the issuer, the validity, the subject and the key.
    fields: [&'a [u8]; 6],
    extensions: Vec<Element<'a>>,
    /// The algorithm and the value.
    signature: [&'a [u8]; 2],
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let [certificate] = elements(der)?[..] else { return None };
        let [signed, algorithm, signature] = elements(certificate.content)?[..] else { return None };
        let all = elements(signed.content)?;
        let has_version = all.first()?.whole[0] == VERSION_TAG;
        let (fields, rest) = all[usize::from(has_version)..].split_first_chunk::<6>()?;
        let extensions = match rest.iter().find(|field| field.whole[0] == EXTENSIONS_TAG) {
            Some(tagged) if all[0].whole == VERSION_3 => elements(elements(tagged.content)?.first()?.content)?,
            Some(_) => return None,
            None => Vec::new(),
        };
        let (fields, signature) = (fields.map(|field| field.whole), [algorithm.whole, signature.whole]);
        Some(Self { signed: signed.whole, fields, extensions, signature })
    }

    pub fn public_key(&self) -> &'a [u8] {
        self.fields[5]
    }

    pub fn is_self_issued(&self) -> bool {
        self.fields[2] == self.fields[4]
    }

    /// Whether its key may sign a handshake. That of most authorities may sign only certificates.
    pub fn may_sign(&self) -> bool {
        self.extensions.iter().filter(|extension| has_id(extension, KEY_USAGE)).all(|extension| {
            let bits = elements(extension.content).and_then(|parts| elements(parts.last()?.content));
            bits.and_then(|bits| bits.first()?.content.get(1).copied()).is_some_and(|it| it & DIGITAL_SIGNATURE != 0)
        })
    }

    /// The same certificate as version 3, and without two extensions that put no limit on a peer's own certificate:
    /// whether it may also issue others, and its policies, of which any will do. Returns it and its signed part.
    pub fn as_plain_leaf(&self) -> (Vec<u8>, Vec<u8>) {
        let is_kept = |it: &&Element| !has_id(it, BASIC_CONSTRAINTS) && !has_id(it, CERTIFICATE_POLICIES);
        let kept: Vec<_> = self.extensions.iter().filter(is_kept).map(|extension| extension.whole).collect();
        let extensions = encode(EXTENSIONS_TAG, &[&encode(SEQUENCE, &kept)]);
        let signed = encode(SEQUENCE, &[VERSION_3, &self.fields.concat(), &extensions]);
        (encode(SEQUENCE, &[&signed, &self.signature.concat()]), signed)
    }
}

fn has_id(extension: &Element, id: &[u8]) -> bool {
    split_element(extension.content).is_some_and(|(first, _)| first.content == id)
}

fn elements(mut der: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut all = Vec::new();
    while !der.is_empty() {
        let (element, rest) = split_element(der)?;
        all.push(element);
        der = rest;
    }
    Some(all)
}

fn split_element(der: &[u8]) -> Option<(Element<'_>, &[u8])> {
    let (content, rest) = match der {
        [_, length @ ..=0x7f, rest @ ..] | [_, 0x81, length, rest @ ..] => rest.split_at_checked(usize::from(*length)),
        [_, 0x82, high, low, rest @ ..] => rest.split_at_checked(usize::from(u16::from_be_bytes([*high, *low]))),
        _ => None,
    }?;
    Some((Element { whole: &der[..der.len() - rest.len()], content }, rest))
}

fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let digits: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|digit| *digit == 0).collect();
    let length = if content.len() < 0x80 {
        vec![content.len() as u8]
    } else {
        [vec![0x80 | digits.len() as u8], digits].concat()
    };
    [vec![tag], length, content].concat()
}
