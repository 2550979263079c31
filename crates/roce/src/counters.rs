//! What has happened on an address, counted by its gateway and its processes together in a file.

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use softcm_fabric::Folder;
use softcm_os::mapping::Mapping;
use softcm_verbs::Incident;
use softcm_wire::roce::ParseError;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

const PREFIX: &str = "counters-";
const WORDS: usize = 64;

macro_rules! counters {
    ($($name:ident $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($name,)*
        }

        impl Counter {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

counters! {
    Sent "sent",
    Received "received",
    Unsent "unsent",
    Retransmission "retransmissions",
    Malformed "malformed",
    BadCrc "bad_crc",
    BadPartition "bad_partition",
    Undeliverable "undeliverable",
    Duplicate "duplicate",
    OutOfSequence "out_of_sequence",
    StrayResponse "stray_response",
    NoReceive "no_receive",
    InvalidRequest "invalid_request",
    AccessError "access_error",
    Overflow "overflow",
    Lost "lost",
}

impl From<ParseError> for Counter {
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::Crc => Self::BadCrc,
            ParseError::Partition(_) => Self::BadPartition,
            ParseError::Length(_) | ParseError::Version(_) | ParseError::Opcode(_) => {
                Self::Malformed
            }
        }
    }
}

impl From<Incident> for Counter {
    fn from(incident: Incident) -> Self {
        match incident {
            Incident::Duplicate => Self::Duplicate,
            Incident::OutOfSequence => Self::OutOfSequence,
            Incident::StrayResponse => Self::StrayResponse,
            Incident::NoReceive => Self::NoReceive,
            Incident::InvalidRequest => Self::InvalidRequest,
            Incident::AccessError => Self::AccessError,
            Incident::Retransmission => Self::Retransmission,
        }
    }
}

#[derive(Clone)]
pub struct Counters(Mapping);

impl Counters {
    /// Makes the file if it is missing, and locks it: that is the right to start the gateway.
    pub(crate) fn create_and_lock(folder: &Folder, address: IpAddr) -> Result<std::fs::File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        let path = folder.path().join(format!("{PREFIX}{address}"));
        let file = rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?;
        rustix::io::retry_on_intr(|| {
            rustix::fs::flock(&file, rustix::fs::FlockOperation::LockExclusive)
        })?;
        if rustix::fs::fstat(&file)?.st_size == 0 {
            rustix::io::write(&file, &[0; WORDS * 8])?;
        }
        Ok(file.into())
    }

    pub(crate) fn open(folder: &Folder, address: IpAddr) -> Result<Self> {
        let file = folder.open_file(&format!("{PREFIX}{address}"), OFlags::RDWR)?;
        if rustix::fs::fstat(&file)?.st_size != WORDS as i64 * 8 {
            return Err(Errno::PROTO);
        }
        Mapping::of_file(file, WORDS).map(Self)
    }

    /// Of every address that the fabric has had, in order.
    pub fn of_fabric(folder: &Folder) -> Vec<(IpAddr, Self)> {
        let entries = std::fs::read_dir(folder.path()).into_iter().flatten().flatten();
        let mut addresses: Vec<IpAddr> = entries
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok())
            .collect();
        addresses.sort();
        let open = |address| Some((address, Self::open(folder, address).ok()?));
        addresses.into_iter().filter_map(open).collect()
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0.atomics()[counter as usize].load(Relaxed)
    }

    #[inline]
    pub fn add(&self, counter: impl Into<Counter>, count: usize) {
        self.0.atomics()[counter.into() as usize].fetch_add(count as u64, Relaxed);
    }
}
