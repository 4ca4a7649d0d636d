use super::conversation::{Conversation, Outgoing};
use super::{BACKEND, CLIENT};
use crate::codec::{Reader, Writer};

pub fn frame(first: u8, payload: &[u8], mask: Option<[u8; 4]>) -> Vec<u8> {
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

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// Its payloads look like the heads of control frames, and its pongs like answers to the router.
    fn frame(&mut self, side: usize) -> Vec<u8> {
        let first = [0x81, 0xc2, 0x01, 0x00, 0x80, 0x89, 0x8a][self.below(7)];
        let length = [0, 1, 8, 8, 125, 126, 70_000][self.below(if first & 8 == 0 { 7 } else { 5 })];
        let payload = vec![[0x88, 0x89, 0x8a][self.below(3)]; length];
        frame(first, &payload, (side == CLIENT).then(|| (self.below(1 << 30) as u32).to_le_bytes()))
    }
}

const TOKEN: u64 = 0x0123_4567_89ab_cdef;

fn moved(conversation: &Conversation) -> Conversation {
    let mut writer = Writer::default();
    conversation.save(&mut writer);
    Conversation::restore(&mut Reader(&writer.0)).unwrap()
}

/// Takes `frames` off the front of `wire` in their order, and whatever matches `own` from between them.
fn count_between(mut wire: &[u8], frames: &[Vec<u8>], own: &[u8]) -> (usize, usize) {
    let (mut theirs, mut ours) = (0, 0);
    while !wire.is_empty() {
        let (next, count) = if wire.starts_with(own) { (own, &mut ours) } else { (&frames[theirs][..], &mut theirs) };
        wire = wire.strip_prefix(next).expect("a frame is not whole");
        *count += 1;
    }
    (theirs, ours)
}

#[test]
fn pings_go_between_frames_and_their_answers_go_no_further_though_it_moves_at_any_byte() {
    let mut dice = Dice(6455);
    let ping = frame(0x89, &TOKEN.to_le_bytes(), None);
    let mut all_pings = 0;
    for _ in 0..500 {
        let (mut conversation, mut out) = (Conversation::new(true), Outgoing::default());
        let (mut frames, mut unread) = ([vec![], vec![]], Outgoing::default());
        let mut answered = 0;
        for step in 0.. {
            let side = dice.below(2);
            match dice.below(8) {
                _ if step > 60 && unread.iter().all(Vec::is_empty) => break,
                0 | 1 if step <= 60 => {
                    frames[side].push(dice.frame(side));
                    unread[side].extend(frames[side].last().unwrap());
                }
                2 => conversation.ping(TOKEN, &mut out),
                3 => conversation = moved(&conversation),
                4 if answered < out[CLIENT].windows(ping.len()).filter(|bytes| *bytes == ping).take(3).count() => {
                    answered += 1;
                    unread[CLIENT].extend(frame(0x8a, &TOKEN.to_le_bytes(), Some([1, 2, 3, answered as u8])));
                }
                _ => {
                    let length = [1, 3, 13, 200, 50_000][dice.below(5)].min(unread[side].len());
                    let piece: Vec<_> = unread[side].drain(..length).collect();
                    if conversation.is_passive(side) {
                        conversation.trackers[side].follow(&piece);
                        out[1 - side].extend(piece);
                    } else {
                        conversation.pass(side, &piece, &mut out);
                    }
                }
            }
        }
        assert!(out[BACKEND] == frames[CLIENT].concat());
        let (theirs, pings) = count_between(&out[CLIENT], &frames[BACKEND], &ping);
        assert_eq!(theirs, frames[BACKEND].len());
        all_pings += pings;
    }
    assert!(all_pings > 1000);
}

#[test]
fn a_close_ends_each_stream_at_a_frame_and_the_backend_gets_all_that_the_client_sent() {
    let mut dice = Dice(1012);
    for _ in 0..500 {
        let (mut conversation, mut out) = (Conversation::new(true), Outgoing::default());
        let frames = [CLIENT, BACKEND].map(|side| (0..4).map(|_| dice.frame(side)).collect::<Vec<_>>());
        let wires = frames.each_ref().map(|frames| frames.concat());
        let cuts = wires.each_ref().map(|wire| dice.below(wire.len()));
        [CLIENT, BACKEND].into_iter().for_each(|side| conversation.pass(side, &wires[side][..cuts[side]], &mut out));
        conversation.close(CLIENT, 1012, 0x0403_0201, &mut out);
        for side in [BACKEND, CLIENT] {
            wires[side][cuts[side]..]
                .chunks(1 + dice.below(900))
                .for_each(|piece| conversation.pass(side, piece, &mut out));
        }
        conversation.pass(CLIENT, &frame(0x88, b"\x03\xe8", Some([9; 4])), &mut out);
        assert!(!conversation.is_over());
        conversation.pass(BACKEND, &frame(0x88, b"", None), &mut out);
        assert!(conversation.is_over());

        assert!(out[BACKEND] == [&wires[CLIENT][..], &frame(0x88, b"\x03\xf4", Some([1, 2, 3, 4]))].concat());
        let close = frame(0x88, b"\x03\xf4", None);
        assert!(out[CLIENT].ends_with(&close) && out[CLIENT].len() >= cuts[BACKEND]);
        assert_eq!(count_between(&out[CLIENT], &frames[BACKEND], &close).1, 1);
    }
}

#[test]
fn nothing_is_written_into_what_may_not_be_frames() {
    let unmasked = frame(0x81, b"text", None);
    for (side, bytes) in [(CLIENT, &unmasked[..]), (BACKEND, b"GET /"), (BACKEND, b"a\x02cd")] {
        let (mut conversation, mut out) = (Conversation::new(true), Outgoing::default());
        conversation.pass(side, bytes, &mut out);
        conversation.ping(TOKEN, &mut out);
        [CLIENT, BACKEND].into_iter().for_each(|to| conversation.close(to, 1001, 7, &mut out));
        conversation.pass(side, bytes, &mut out);
        assert_eq!((&out[1 - side], out[side].len()), (&bytes.repeat(2), 0));
    }
}

#[test]
fn a_damaged_record_is_refused_or_harmless() {
    let (mut conversation, mut out, mut writer) = (Conversation::new(true), Outgoing::default(), Writer::default());
    conversation.ping(TOKEN, &mut out);
    conversation.pass(CLIENT, b"\x8a\x88abc", &mut out);
    conversation.pass(BACKEND, b"\x82\x7f\0\0", &mut out);
    conversation.save(&mut writer);
    for at in 0..writer.0.len() {
        assert!(Conversation::restore(&mut Reader(&writer.0[..at])).is_none());
        for byte in [0, 1, 13, 14, 0x7f, 0xff] {
            let mut damaged = writer.0.clone();
            damaged[at] = byte;
            let Some(mut restored) = Conversation::restore(&mut Reader(&damaged)) else { continue };
            [CLIENT, BACKEND].into_iter().for_each(|side| restored.pass(side, &[0x8a; 40], &mut out));
        }
    }
}

#[test]
fn a_client_that_has_answered_is_known_for_it_after_a_move() {
    let (mut conversation, mut out) = (Conversation::new(true), Outgoing::default());
    assert!(!moved(&conversation).has_answered());
    conversation.ping(TOKEN, &mut out);
    conversation.pass(CLIENT, &frame(0x8a, b"not ours", Some([1; 4])), &mut out);
    conversation = moved(&conversation);
    assert!(!conversation.has_answered());
    conversation.pass(CLIENT, &frame(0x8a, &TOKEN.to_le_bytes(), Some([1; 4])), &mut out);
    assert!(conversation.has_answered() && moved(&conversation).has_answered());
}
