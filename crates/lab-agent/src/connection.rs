//! The connection between a process and its run's supervisor, for what the journal cannot do.
//!
//! The kernel tells the supervisor who is at the other end, whatever that process's pid namespace.
//! The supervisor can ask a question. And a process that may not write large files sends its records.

use crate::Session;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use softcm_fabric::Folder;
use softcm_lab::trace::Answer;
use softcm_os::descriptors::Hidden;
use softcm_os::passing;
use zerocopy::{FromBytes, IntoBytes};

const SOCKET: &str = "supervisor";
const BACKLOG: i32 = 4096;
/// The kernel gives less if its limit is lower.
const SEND_BUFFER: usize = 1 << 20;

/// Starts an answer. A record starts with a brace, and is longer than a greeting.
const ANSWER: &[u8] = b"=";

/// What a process sends.
pub enum Message {
    /// Comes before its first record. The pidfd shows how it ended, on Linux 6.15 and later.
    Greeting {
        namespace: u64,
        pid: u32,
        pidfd: Option<OwnedFd>,
    },
    Answer(Answer),
    Record(Vec<u8>),
}

fn socket(flags: SocketFlags) -> Result<OwnedFd> {
    rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )
}

/// A process's end.
pub(crate) struct ToSupervisor(Hidden);

impl ToSupervisor {
    pub(crate) fn greet(session: &Folder, namespace: u64) -> Result<Self> {
        let socket = Hidden::open(|| socket(SocketFlags::empty()))?;
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER)?;
        session.with_named_socket(SOCKET, |address| rustix::net::connect(&socket, address))?;
        let pidfd = pidfd_open(getpid(), PidfdFlags::empty()).ok();
        let greeting = [namespace, std::process::id().into()];
        let send = |files| passing::send(&socket, greeting.as_bytes(), files);
        // There is a limit on the descriptors that one user may have in transit.
        let files = pidfd.as_ref().map(AsFd::as_fd);
        send(files.as_slice()).or_else(|_| send(&[]))?;
        Ok(Self(socket))
    }

    /// Async-signal-safe. Once the run is over, nobody misses the record.
    pub(crate) fn send_record(&self, line: &[u8]) -> Result<()> {
        match retry_on_intr(|| rustix::net::send(&self.0, line, SendFlags::NOSIGNAL)) {
            Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Returns when the supervisor has gone.
    pub(crate) fn answer_questions(&self, answer: impl Fn() -> Answer) {
        while let Ok((1.., _)) =
            retry_on_intr(|| rustix::net::recv(&self.0, &mut [0], RecvFlags::empty()))
        {
            let text = serde_json::to_vec(&answer()).unwrap_or_default();
            let _ = passing::send(&self.0, &[ANSWER, &text].concat(), &[]);
        }
    }
}

/// Where the supervisor takes connections.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(session: &Session) -> Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        session.folder.with_named_socket(SOCKET, |address| rustix::net::bind(&socket, address))?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(Self(socket))
    }

    pub fn accept(&self) -> Result<Option<ToProcess>> {
        let socket =
            match rustix::net::accept_with(&self.0, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Err(Errno::AGAIN) => return Ok(None),
                accepted => accepted?,
            };
        let pid = rustix::net::sockopt::socket_peercred(&socket)?.pid.as_raw_pid() as u32;
        Ok(Some(ToProcess { socket, pid }))
    }
}

/// The supervisor's end.
pub struct ToProcess {
    socket: OwnedFd,
    /// In the supervisor's namespace.
    pub pid: u32,
}

impl ToProcess {
    /// The process sends a [`Message::Answer`].
    pub fn ask(&self) -> Result<()> {
        passing::send(&self.socket, b"?", &[])
    }

    /// `None` if nothing is waiting. An error is the end of the connection.
    pub fn receive(&self) -> Result<Option<Message>> {
        let peek =
            || rustix::net::recv(&self.socket, &mut [0; 0], RecvFlags::PEEK | RecvFlags::TRUNC);
        // A process that left a question unread resets the connection, but its messages remain.
        let mut bytes = match peek().or_else(|_| peek()) {
            Err(Errno::AGAIN) => return Ok(None),
            Ok((_, 0)) => return Err(Errno::CONNRESET),
            peeked => vec![0; peeked?.1],
        };
        let pidfd = passing::receive(&self.socket, &mut bytes, RecvFlags::empty())?.files.pop();
        let answer = bytes.strip_prefix(ANSWER).and_then(|text| serde_json::from_slice(text).ok());
        Ok(Some(match (<[u64; 2]>::read_from_bytes(&bytes), answer) {
            (Ok([namespace, pid]), _) => Message::Greeting { namespace, pid: pid as u32, pidfd },
            (_, Some(answer)) => Message::Answer(answer),
            _ => Message::Record(bytes.clone()),
        }))
    }
}

impl AsFd for ToProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
