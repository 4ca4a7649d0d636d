//! The reactor on real sockets, at the moments that a test from JavaScript cannot time. What both transports must do
//! alike is in `test/transport/`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::{Reactor, StallLimits};
use crate::batch::{Command, Event, RECORD};
use crate::slab::Id;

struct Rig {
    reactor: Reactor,
    arena: Vec<u8>,
    seen: Vec<i32>,
}

impl Rig {
    fn new() -> Self {
        let reactor = Reactor::new(StallLimits { client: u64::MAX, backend: u64::MAX }).unwrap();
        Self { reactor, arena: vec![0; 1 << 20], seen: Vec::new() }
    }

    fn link(&mut self) -> (Id, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let id = self.reactor.connect(&listener.local_addr().unwrap().into(), None, None).unwrap();
        self.expect(Event::Connected);
        // The handshake's last ACK waits for the first bytes.
        self.command(Command::Write, id, id, b"!");
        let (mut peer, _) = listener.accept().unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        peer.read_exact(&mut [0]).unwrap();
        (id, peer)
    }

    fn turn(&mut self, timeout: Duration) {
        self.reactor.turn(timeout, &mut self.arena);
        self.reactor.events.move_to(&mut self.seen);
    }

    /// Turns until such an event comes, and forgets those before it.
    fn expect(&mut self, event: Event) -> [i32; RECORD] {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            while let Some(record) = self.seen.first_chunk::<RECORD>().copied() {
                self.seen.drain(..RECORD);
                if record[0] == event as i32 {
                    return record;
                }
            }
            assert!(Instant::now() < deadline, "no {event:?} came");
            self.turn(Duration::from_millis(10));
        }
    }

    fn command(&mut self, command: Command, link: Id, other: Id, bytes: &[u8]) {
        let first = [command as i32, link.0 as i32, 0, bytes.len() as i32];
        let second = [command as i32, other.0 as i32, 1, 0];
        let records = if matches!(command, Command::Relay | Command::Join) { 2 } else { 1 };
        self.reactor.execute([first, second][..records].as_flattened(), bytes);
    }
}

fn reset(peer: TcpStream) {
    SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
}

fn read_to_end(mut peer: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    peer.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_fin_read_before_a_join_follows_the_bytes_that_are_fed() {
    let mut rig = Rig::new();
    let ((client, client_peer), (backend, mut backend_peer)) = (rig.link(), rig.link());
    client_peer.shutdown(Shutdown::Write).unwrap();
    rig.expect(Event::End);
    rig.command(Command::Join, client, backend, b"note");
    rig.command(Command::Feed, client, client, b"early");
    rig.turn(Duration::ZERO);
    assert_eq!(read_to_end(&backend_peer), b"early");

    backend_peer.write_all(b"late").unwrap();
    drop(backend_peer);
    let [_, _, start, end] = rig.expect(Event::TunnelClosed);
    assert!(rig.arena[start as usize..end as usize].ends_with(b"note"));
    assert_eq!(read_to_end(&client_peer), b"late");
    assert_eq!(rig.reactor.open_links(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_that_never_answers_a_ping_is_kept_until_its_tcp_falls_silent() {
    let mut rig = Rig::new();
    let ((client, mut client_peer), (backend, _backend_peer)) = (rig.link(), rig.link());
    rig.command(Command::Join, client, backend, b"");
    (rig.reactor.pings.interval, rig.reactor.pings.timeout) = (1, 8);
    let deadline = Instant::now() + Duration::from_secs(30);
    let mut sweep_until = |is_done: fn(&Reactor) -> bool| {
        while !is_done(&rig.reactor) {
            assert!(Instant::now() < deadline);
            rig.reactor.sweep();
            rig.turn(Duration::from_millis(2));
        }
    };
    sweep_until(|reactor| reactor.pings.sent == 10);
    client_peer.read_exact(&mut [0; 10 * 10]).unwrap();

    // The client's own socket now drops every packet, as if its network had gone.
    let drop_all = socket2::SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    SockRef::from(&client_peer).attach_filter(&[drop_all]).unwrap();
    sweep_until(|reactor| reactor.tunnels.len() == 0);
}

#[test]
fn joining_a_link_that_has_just_failed_closes_both() {
    let mut rig = Rig::new();
    let ((client, client_peer), (backend, backend_peer)) = (rig.link(), rig.link());
    reset(client_peer);
    rig.expect(Event::Failed);
    rig.command(Command::Join, client, backend, b"");
    rig.expect(Event::TunnelClosed);
    assert_eq!(read_to_end(&backend_peer), b"");
    assert_eq!(rig.reactor.open_links(), 0);
}

#[test]
fn a_command_for_a_closed_link_does_not_reach_the_next_in_its_slot() {
    let mut rig = Rig::new();
    let (old, _old_peer) = rig.link();
    rig.command(Command::Close, old, old, b"");
    let (new, peer) = rig.link();
    rig.command(Command::Write, old, old, b"stale");
    rig.command(Command::Reset, old, old, b"");
    rig.command(Command::Write, new, new, b"fresh");
    rig.command(Command::Close, new, new, b"");
    assert_eq!(read_to_end(&peer), b"fresh");
}

#[test]
fn any_order_of_commands_and_hang_ups_leaves_nothing_behind() {
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % bound
    };
    let payload = vec![0x82; 300_000];
    for round in 0..300 {
        let mut rig = Rig::new();
        if round % 2 == 0 {
            rig.reactor.batch_writes();
        }
        let (ids, mut peers): (Vec<_>, Vec<_>) = (0..3).map(|_| rig.link()).unzip();
        peers.iter().for_each(|peer| peer.set_nonblocking(true).unwrap());
        for _ in 0..24 {
            let bytes = &payload[..[0, 5, 70_000, payload.len()][below(4)]];
            match (below(20), peers.len()) {
                (code @ 0..=10, _) => {
                    rig.command(Command::decode(code as i32).unwrap(), ids[below(3)], ids[below(3)], bytes)
                }
                (11, count @ 1..) => reset(peers.swap_remove(below(count))),
                (12, count @ 1..) => drop(peers[below(count)].shutdown(Shutdown::Write)),
                (13..=15, count @ 1..) => drop(peers[below(count)].write(bytes)),
                _ => rig.turn(Duration::ZERO),
            }
            rig.reactor.sweep();
        }
        ids.iter().for_each(|id| rig.command(Command::Reset, *id, *id, b""));
        assert_eq!(rig.reactor.open_links(), 0);
    }
}

/// With a ring where the kernel allows one, and without.
#[test]
fn batched_writes_arrive_whole_and_in_order_though_sockets_fill_or_break() {
    const ROUNDS: usize = 40;
    for batches in [true, false] {
        let mut rig = Rig::new();
        if batches && !rig.reactor.batch_writes() {
            // Past the test's capture, so that it shows.
            std::io::stderr().write_all(b"SKIPPED with a ring: this system allows no io_uring\n").unwrap();
            continue;
        }
        // More links than one submission holds.
        let (ids, mut peers): (Vec<_>, Vec<_>) = (0..150).map(|_| rig.link()).unzip();
        for id in &ids {
            rig.reactor.entries.get(*id).unwrap().link.socket.set_send_buffer_size(4096).unwrap();
        }
        reset(peers.pop().unwrap());
        let text: Vec<u8> = (0..1 << 19).map(|at: u32| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let mut sent: Vec<usize> = (0..ids.len()).collect();
        for round in 0..ROUNDS {
            let mut commands = Vec::new();
            // Every third link is written to again, after the others.
            for place in (0..ids.len()).chain((0..ids.len()).step_by(3)) {
                let start = sent[place];
                sent[place] += [1, 7000, 300, 9000, 8000][(place + round) % 5];
                commands.extend([Command::Write as i32, ids[place].0 as i32, start as i32, sent[place] as i32]);
            }
            if round == ROUNDS - 1 {
                let ending = |place: usize| [Command::End, Command::Close][place % 2] as i32;
                commands.extend(ids.iter().enumerate().flat_map(|(place, id)| [ending(place), id.0 as i32, 0, 0]));
            }
            rig.reactor.execute(&commands, &text);
        }
        rig.expect(Event::Blocked);

        let readers: Vec<_> = peers.into_iter().map(|peer| std::thread::spawn(move || read_to_end(&peer))).collect();
        while !readers.iter().all(|reader| reader.is_finished()) {
            rig.turn(Duration::from_millis(1));
        }
        for (place, reader) in readers.into_iter().enumerate() {
            assert!(reader.join().unwrap() == text[place..sent[place]], "link {place} got other bytes");
        }
    }
}

#[test]
fn a_read_says_whether_it_was_cut_short() {
    let mut rig = Rig::new();
    let (id, mut peer) = rig.link();
    rig.reactor.entries.get_mut(id).unwrap().read_size = 4;
    peer.write_all(b"sixth!").unwrap();
    let [_, _, start, end] = rig.expect(Event::PartialData);
    assert_eq!(end - start, 4);
    let [_, _, start, end] = rig.expect(Event::Data);
    assert_eq!(end - start, 2);
}
