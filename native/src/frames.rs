//! Follows the frames of one direction of a WebSocket (RFC 6455 §5.2) without keeping or changing their bytes.
//! `lib/websocket/frame-tracker.ts` does the same for the portable transport.

const LONGEST_HEAD: usize = 14;
const CLOSE: u8 = 0x8;
const NO_STATUS: u16 = 1005;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Head,
    Payload,
    /// The bytes are not frames. They are relayed all the same.
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FrameTracker {
    place: Place,
    /// The head so far and, in a close frame, the status after it.
    head: [u8; LONGEST_HEAD],
    head_length: u8,
    payload_left: u64,
    pub frames: u64,
    /// The status of the first close frame, or 0.
    pub close_code: u16,
}

impl FrameTracker {
    /// For a tunnel that carries some other protocol.
    pub fn unframed() -> Self {
        Self { place: Place::Lost, ..Self::default() }
    }

    pub fn follow(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            match self.place {
                Place::Head => {
                    self.take_head_byte(byte);
                    bytes = rest;
                }
                Place::Payload => {
                    let skipped = self.payload_left.min(bytes.len() as u64);
                    self.expect_payload(self.payload_left - skipped);
                    bytes = &bytes[skipped as usize..];
                }
                Place::Lost => return,
            }
        }
    }

    fn take_head_byte(&mut self, byte: u8) {
        self.head[usize::from(self.head_length)] = byte;
        self.head_length += 1;
        if self.head_length < 2 {
            return;
        }
        let (opcode, short_length) = (self.head[0] & 0x0f, self.head[1] & 0x7f);
        let is_whole_control = matches!(opcode, 0x8..=0xa) && self.head[0] & 0x80 != 0 && short_length <= 125;
        if opcode > 2 && !is_whole_control {
            self.place = Place::Lost;
            return;
        }
        let mask_start = match short_length {
            126 => 4,
            127 => 10,
            _ => 2,
        };
        let is_masked = self.head[1] & 0x80 != 0;
        let payload_start = mask_start + if is_masked { 4 } else { 0 };
        let status_length = if opcode == CLOSE && short_length >= 2 { 2 } else { 0 };
        if usize::from(self.head_length) < payload_start + status_length {
            return;
        }

        let length = if mask_start == 2 { u64::from(short_length) } else { self.number_at(2, mask_start - 2) };
        if opcode == CLOSE && self.close_code == 0 {
            let mask = if is_masked { self.number_at(mask_start, 2) } else { 0 };
            let status = (self.number_at(payload_start, 2) ^ mask) as u16;
            self.close_code = if status_length == 0 { NO_STATUS } else { status };
        }
        self.frames += 1;
        self.head_length = 0;
        self.expect_payload(length - status_length as u64);
    }

    fn number_at(&self, start: usize, length: usize) -> u64 {
        self.head.iter().skip(start).take(length).fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    fn expect_payload(&mut self, length: u64) {
        self.payload_left = length;
        self.place = match length {
            0 => Place::Head,
            // Past 2^53 no real frame follows, and JavaScript could not count it.
            _ if length >> 53 != 0 => Place::Lost,
            _ => Place::Payload,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(first: u8, payload: &[u8], mask: Option<[u8; 4]>) -> Vec<u8> {
        let mask_bit = if mask.is_some() { 0x80 } else { 0 };
        let mut wire = vec![first];
        match payload.len() {
            short @ 0..=125 => wire.push(mask_bit | short as u8),
            medium @ 126..=0xffff => wire.extend([mask_bit | 126].into_iter().chain((medium as u16).to_be_bytes())),
            long => wire.extend([mask_bit | 127].into_iter().chain((long as u64).to_be_bytes())),
        }
        wire.extend(mask.iter().flatten());
        wire.extend(payload.iter().zip(mask.unwrap_or_default().iter().cycle()).map(|(byte, key)| byte ^ key));
        wire
    }

    fn followed<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> FrameTracker {
        let mut tracker = FrameTracker::default();
        pieces.into_iter().for_each(|piece| tracker.follow(piece));
        tracker
    }

    #[test]
    fn counts_frames_and_reads_the_close_code_however_bytes_are_cut() {
        for mask in [None, Some([0x12, 0x34, 0x56, 0x78])] {
            let wire = [
                frame(0x01, b"frag", mask),
                frame(0x89, b"", mask),
                frame(0x80, &[0x88; 126], mask),
                frame(0xc2, &[0x88; 65_536], mask),
                frame(0x88, b"\x03\xe9going away", mask),
            ]
            .concat();
            let whole = followed([&wire[..]]);
            assert_eq!((whole.frames, whole.close_code, whole.place), (5, 1001, Place::Head));
            for size in 1..20 {
                assert_eq!(followed(wire.chunks(size)), whole, "pieces of {size}");
            }
        }
    }

    #[test]
    fn a_close_frame_without_a_status_is_1005() {
        assert_eq!(followed([&frame(0x88, b"", Some([1, 2, 3, 4]))[..]]).close_code, 1005);
    }

    #[test]
    fn gives_up_on_bytes_that_are_not_frames() {
        let endless = [0x82, 127, 0xff, 0, 0, 0, 0, 0, 0, 0];
        for wire in [&b"GET / HTTP/1.1"[..], &frame(0x09, b"", None), &frame(0x88, &[0; 126], None), &endless] {
            assert_eq!(followed([wire]).place, Place::Lost);
        }
    }

    #[test]
    fn survives_every_head() {
        for head in 0..=u16::MAX {
            for filler in [0x00, 0xff] {
                assert!(followed([&head.to_be_bytes()[..], &[filler; 20]]).frames <= 11);
            }
        }
    }
}
