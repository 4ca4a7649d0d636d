//! Encodes request heads by a browser's policy: every field enters the dynamic table, except the path.
//! The `h2` crate never indexes a cookie, which would make a proxy decode them all again in every request.

/// The entries of the static table (RFC 7541, appendix A) that requests here can use.
const STATIC: [(usize, &str, &str); 10] = [
    (1, ":authority", ""),
    (2, ":method", "GET"),
    (4, ":path", "/"),
    (7, ":scheme", "https"),
    (16, "accept-encoding", "gzip, deflate"),
    (17, "accept-language", ""),
    (19, "accept", ""),
    (32, "cookie", ""),
    (51, "referer", ""),
    (58, "user-agent", ""),
];
const FIRST_DYNAMIC: usize = 62;

/// It never evicts: a browser's fields here fill under half of the 4,096 bytes that a table starts with.
#[derive(Default)]
pub struct Encoder {
    /// Newest first.
    dynamic: Vec<(&'static str, String)>,
}

impl Encoder {
    pub fn field(&mut self, out: &mut Vec<u8>, name: &'static str, value: &str) {
        if let Some((index, ..)) = self.entries().find(|entry| (entry.1, entry.2) == (name, value)) {
            return integer(out, 0x80, 7, index);
        }
        let name_index = self.entries().find(|entry| entry.1 == name).map_or(0, |entry| entry.0);
        if name == ":path" {
            integer(out, 0x00, 4, name_index);
        } else {
            integer(out, 0x40, 6, name_index);
            self.dynamic.insert(0, (name, value.into()));
        }
        if name_index == 0 {
            string(out, name);
        }
        string(out, value);
    }

    fn entries(&self) -> impl Iterator<Item = (usize, &str, &str)> {
        let dynamic = self.dynamic.iter().zip(FIRST_DYNAMIC..).map(|((name, value), index)| (index, *name, &**value));
        STATIC.into_iter().chain(dynamic)
    }
}

fn integer(out: &mut Vec<u8>, flags: u8, prefix_bits: u32, value: usize) {
    let most = (1 << prefix_bits) - 1;
    out.push(flags | value.min(most) as u8);
    let Some(mut rest) = value.checked_sub(most) else { return };
    while rest >= 0x80 {
        out.push(0x80 | rest as u8);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn string(out: &mut Vec<u8>, text: &str) {
    let mut coded = Vec::with_capacity(text.len());
    httlib_huffman::encode(text.as_bytes(), &mut coded).expect("every byte has a code");
    let (flags, bytes) = if coded.len() < text.len() { (0x80, &coded[..]) } else { (0x00, text.as_bytes()) };
    integer(out, flags, 7, bytes.len());
    out.extend_from_slice(bytes);
}
