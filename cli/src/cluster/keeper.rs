//! The keeper's life: it builds the cluster, serves requests one at a time, and removes everything
//! when the run that started it has gone.

mod hosts;

use crate::exit::{Exit, say};
use anyhow::Result;
use hosts::Hosts;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, OwnedFd};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use softcm_cluster::{KEEPER_SOCKET, MAX_MESSAGE, Reply, Request};
use softcm_fabric::Folder;
use softcm_os::passing;
use std::fs;
use std::io::stdin;
use std::path::PathBuf;

pub(crate) const KEEPER_COMMAND: &str = "internal-keeper";
const BACKLOG: i32 = 4096;

/// Keeps a cluster for `softcm run --hosts`, which starts it
#[derive(clap::Args)]
pub(crate) struct KeeperCommand {
    /// The pid of that run. Standard input is a socket to it.
    run: u32,
    head: PathBuf,
    lab: Option<PathBuf>,
}

impl KeeperCommand {
    pub(crate) fn run(self) -> Result<Exit> {
        softcm_os::launch::raise_limits();
        let head = Folder::at(&self.head);
        let mut hosts = None;
        let built = listen(&head).and_then(|listener| {
            hosts.insert(Hosts::new(&head, self.run, self.lab.as_deref())?).boot_all()?;
            Ok(listener)
        });
        // An empty line says that the cluster is ready.
        let complaint = built.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        let _ = passing::send(stdin(), format!("{complaint}\n").as_bytes(), &[]);
        let served =
            built.ok().zip(hosts.as_mut()).map(|(listener, hosts)| serve(&listener, hosts));
        hosts.iter().for_each(Hosts::kill_all);
        let _ = fs::remove_dir_all(&self.head);
        served.transpose().map(|_| Exit::SUCCESS)
    }
}

fn listen(head: &Folder) -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    head.with_named_socket(KEEPER_SOCKET, |address| rustix::net::bind(&socket, address))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// It waits for no caller, since one may be on a host that is paused.
fn serve(listener: &OwnedFd, hosts: &mut Hosts) -> Result<()> {
    let (run, mut callers) = (stdin(), Vec::<OwnedFd>::new());
    loop {
        let patience = hosts.undo_due().map(Timespec::try_from).transpose()?;
        let all =
            [run.as_fd(), listener.as_fd()].into_iter().chain(callers.iter().map(AsFd::as_fd));
        let mut watched: Vec<_> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, patience.as_ref()))?;
        let ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[0] {
            return Ok(());
        }
        for (caller, is_ready) in std::mem::take(&mut callers).into_iter().zip(&ready[2..]) {
            if *is_ready { answer(&caller, hosts) } else { callers.push(caller) }
        }
        callers.extend(std::iter::from_fn(|| {
            rustix::net::accept_with(listener, SocketFlags::CLOEXEC).ok()
        }));
    }
}

fn answer(caller: &OwnedFd, hosts: &mut Hosts) {
    let mut bytes = vec![0; MAX_MESSAGE];
    let Ok(received) = passing::receive(caller, &mut bytes, RecvFlags::DONTWAIT) else { return };
    let outcome = match serde_json::from_slice(&bytes[..received.length]) {
        Ok(Request::Enter(host)) => hosts.admit(host),
        Ok(Request::Change(change)) => hosts.change(change).map(|()| &[][..]),
        Ok(Request::Fault(change)) => (hosts.change(change).map(|()| &[][..]))
            .inspect_err(|error| say(&format!("the fault '{change}' did nothing: {error:#}"))),
        Err(_) => return,
    };
    let files: Vec<_> = outcome.iter().copied().flatten().map(AsFd::as_fd).collect();
    let reply: Reply = outcome.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    // The caller may have been on a host that it killed.
    let _ = passing::send(caller, &serde_json::to_vec(&reply).unwrap_or_default(), &files);
}
