use std::io;

/// Why a link can no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    System(i32),
    /// The peer took none of the waiting bytes for as long as the link allows.
    Stalled,
    Tls,
}

impl Fault {
    /// An errno, or one of the negative codes in `lib/transport/native/batch.ts`.
    pub fn code(self) -> i32 {
        match self {
            Self::System(errno) => errno,
            Self::Stalled => -1,
            Self::Tls => -2,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::System(error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}
