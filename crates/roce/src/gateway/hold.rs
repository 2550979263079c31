//! Starting a gateway, and keeping it for as long as a command runs.

use crate::control::{self, Note};
use crate::{Counters, Endpoint, ROCE_VARIABLE, RoceError};
use rustix::fd::OwnedFd;
use rustix::io::Errno;
use softcm_fabric::Folder;

use softcm_os::daemon;

use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The gateway of a run that has just been killed frees the port within this time.
const HANDOVER: Duration = Duration::from_millis(500);
/// A new IPv6 address cannot be bound for a second or two.
const DUPLICATE_DETECTION: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(5);

/// While this lives, so does the gateway.
pub struct Hold {
    connection: OwnedFd,
    leaves_orphans: bool,
}

impl Hold {
    /// If the fabric has no gateway for `endpoint`, starts `gateway`, which must call
    /// [`serve`](super::serve).
    pub fn take(
        folder: &Folder,
        endpoint: Endpoint,
        mut gateway: Command,
    ) -> Result<Self, RoceError> {
        let address = endpoint.address;
        let _alone = Counters::create_and_lock(folder, address)?;
        let call = || {
            let connection = control::dial(folder, address, Note::Hold)?;
            control::await_welcome(&connection).map(|_| Self { connection, leaves_orphans: false })
        };
        match call() {
            Err(Errno::NOENT | Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => {}
            outcome => return outcome.map_err(|_| RoceError::NoAnswer),
        }
        let (socket, listener) = (bind_when_free(&endpoint)?, control::listen(folder, address)?);
        // A gateway that finds no caller ends at once.
        let connection = control::dial(folder, address, Note::Hold)?;
        gateway.stdin(socket).stdout(listener).stderr(Stdio::null()).current_dir("/");
        daemon::detach(gateway.env_clear()).status()?;
        drop(gateway);
        control::await_welcome(&connection).map_err(|_| RoceError::NoAnswer)?;
        Ok(Self { connection, leaves_orphans: false })
    }

    /// The gateway is to stay for the processes that outlive the command.
    pub fn leave_to_orphans(&mut self) {
        self.leaves_orphans = true;
    }
}

/// Waits until the gateway has spoken for the dead and, if nobody else needs it, freed the port.
impl Drop for Hold {
    fn drop(&mut self) {
        if (Note::Release { leaves_orphans: self.leaves_orphans }).tell(&self.connection).is_ok() {
            let _hung_up = control::await_welcome(&self.connection);
        }
    }
}

fn bind_when_free(endpoint: &Endpoint) -> Result<OwnedFd, RoceError> {
    let began = Instant::now();
    loop {
        match endpoint.bind(true) {
            Err(Errno::ADDRINUSE) if began.elapsed() < HANDOVER => {}
            Err(Errno::ADDRNOTAVAIL) if began.elapsed() < DUPLICATE_DETECTION => {}
            Err(Errno::ADDRINUSE) => return Err(RoceError::PortInUse(endpoint.port)),
            outcome => return Ok(outcome?),
        }
        std::thread::sleep(PAUSE);
    }
}

/// Whether any process was started to use this fabric and address, and so may yet join.
pub(super) fn is_expected(folder: &Folder, endpoint: Endpoint) -> bool {
    let fabric = [softcm_fabric::FABRIC_VARIABLE.as_bytes(), folder.path().as_os_str().as_bytes()];
    let mut wanted = vec![fabric.join(&b'=')];
    wanted.extend(endpoint.only_address().map(|it| format!("{ROCE_VARIABLE}={it}").into_bytes()));
    softcm_os::environments().any(|environment| {
        wanted.iter().all(|wanted| environment.split(|byte| *byte == 0).any(|it| it == wanted))
    })
}
