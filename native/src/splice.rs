//! Moves bytes from one plain socket to another inside the kernel, where the system can.

#[cfg(target_os = "linux")]
pub use linux::Splicer;
#[cfg(not(target_os = "linux"))]
pub use other::Splicer;

/// The most that Linux gives a process without privileges, by default.
pub const PIPE_SIZE: usize = 1024 * 1024;

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, IoSlice, PipeReader, PipeWriter, Read as _};

    use rustix::io::Errno;
    use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};

    use super::PIPE_SIZE;
    use crate::link::{Link, Read, Scratch, Writing};

    /// One pipe serves every relay, so it is empty between moves.
    pub struct Splicer {
        reader: PipeReader,
        writer: PipeWriter,
    }

    impl Splicer {
        pub fn new() -> Option<Self> {
            let (reader, writer) = io::pipe().ok()?;
            // A pipe of the default size costs more in calls than it saves in copies.
            [PIPE_SIZE, PIPE_SIZE / 4].into_iter().find(|size| fcntl_setpipe_size(&writer, *size).is_ok())?;
            Some(Self { reader, writer })
        }

        /// `sink` must have no unsent bytes. Those that it does not take now become its unsent bytes.
        pub fn pass(&mut self, source: &mut Link, sink: &mut Link, limit: usize, scratch: &mut Scratch) -> Read {
            let filled = splice(&source.socket, None, &self.writer, None, limit.min(PIPE_SIZE), SpliceFlags::NONBLOCK);
            let read = source.interpret_read(filled.map_err(Into::into));
            let Read::Data(length) = read else { return read };

            let mut taken = 0;
            if sink.writing == Writing::Open {
                match splice(&self.reader, None, &sink.socket, None, length, SpliceFlags::NONBLOCK) {
                    Ok(count) => taken = count,
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    Err(error) => sink.break_writing(io::Error::from(error).into()),
                }
            }
            if taken < length {
                let mut rest = vec![0; length - taken];
                // Bytes left in the pipe would reach another client. Nothing a peer does can make this fail.
                self.reader.read_exact(&mut rest).expect("the pipe gives back what was put into it");
                sink.write(&[IoSlice::new(&rest)], scratch);
            }
            read
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod other {
    use crate::link::{Link, Read, Scratch};

    pub enum Splicer {}

    impl Splicer {
        pub fn new() -> Option<Self> {
            None
        }

        pub fn pass(&mut self, _: &mut Link, _: &mut Link, _: usize, _: &mut Scratch) -> Read {
            match *self {}
        }
    }
}
