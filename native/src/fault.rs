use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

/// Why a link can no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    System(i32),
    /// The peer took none of the waiting bytes for as long as the link allows.
    Stalled,
    Tls,
    TlsUntrusted,
    TlsWrongName,
    /// The peer would not accept our certificate, or the lack of one.
    TlsRefused,
}

impl Fault {
    /// An errno, or one of the negative codes in `lib/transport/native/batch.ts`.
    pub fn code(self) -> i32 {
        match self {
            Self::System(errno) => errno,
            Self::Stalled => -1,
            Self::Tls => -2,
            Self::TlsUntrusted => -3,
            Self::TlsWrongName => -4,
            Self::TlsRefused => -5,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::System(error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}

impl From<rustls::Error> for Fault {
    fn from(error: rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => Self::TlsWrongName,
            rustls::Error::InvalidCertificate(_) => Self::TlsUntrusted,
            rustls::Error::AlertReceived(
                Alert::BadCertificate
                | Alert::UnsupportedCertificate
                | Alert::CertificateRevoked
                | Alert::CertificateExpired
                | Alert::CertificateUnknown
                | Alert::CertificateRequired
                | Alert::UnknownCA,
            ) => Self::TlsRefused,
            _ => Self::Tls,
        }
    }
}
