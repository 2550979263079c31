//! `softcm ls`: the question, and a process's answer. It needs no lab flag. RDMA netlink asks for
//! its [resources] in the same way.
//!
//! The question is one byte after an announcement. The answer comes as a memory file, so that the
//! progress thread never waits for a slow reader.

use crate::objects::qp_state_name;
use crate::resources;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fd::AsFd;
use rustix::net::RecvFlags;
use serde::{Serialize, de::DeserializeOwned};
use softcm_cm_core::IdState;
use softcm_fabric::announce_to;
use softcm_fabric::{ProcessId, Registry};
use softcm_lab::listing::{Holdings, ListedId, ListedProcess, ListedQp};
use softcm_node::Node;
use softcm_os::descriptors::Hidden;
use softcm_os::shareable::file_size_limit;
use softcm_os::{command, passing};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};

use std::time::{Duration, Instant};

const QUESTION: u8 = b'?';

/// Every live process, with what it holds if it answered within `patience`.
pub fn list(registry: &Registry, patience: Duration) -> Vec<ListedProcess> {
    let mut listed = Vec::new();
    let host = softcm_cluster::Member::of(registry.folder()).map(|member| member.name);
    for (process, pid, answer) in ask_everyone(registry, QUESTION, patience) {
        if answer.is_some() || registry.is_alive(process) {
            let answered = answer.is_some();
            let (command, holdings) = answer
                .unwrap_or_else(|| (command::current_line(&pid.to_string()), Holdings::default()));
            listed.push(ListedProcess { host, pid, command, answered, holdings });
        }
    }
    listed
}

/// Every process that could be asked, with its pid, and its answer if that came within `patience`.
pub(crate) fn ask_everyone<T: DeserializeOwned>(
    registry: &Registry,
    question: u8,
    patience: Duration,
) -> Vec<(ProcessId, u32, Option<T>)> {
    let deadline = Instant::now() + patience;
    let processes: Vec<_> = registry.live_processes().collect();
    let mut answers = Vec::new();
    // A few at a time, to stay within the limit on descriptors.
    for some in processes.chunks(256) {
        let ask = |process: &_| announce_to(registry.folder(), *process, &[question]).ok();
        for (process, call) in some.iter().zip(some.iter().map(ask).collect::<Vec<_>>()) {
            let Some(call) = call else { continue };
            let owner = rustix::net::sockopt::socket_peercred(&call);
            let pid = owner.map_or(0, |owner| owner.pid.as_raw_pid() as u32);
            answers.push((*process, pid, take_answer(&call, deadline)));
        }
    }
    answers
}

fn take_answer<T: DeserializeOwned>(call: &Hidden, deadline: Instant) -> Option<T> {
    const LEAST_WAIT: Duration = Duration::from_millis(5);
    rustix::io::retry_on_intr(|| {
        let left = deadline.saturating_duration_since(Instant::now()).max(LEAST_WAIT);
        let left = Timespec::try_from(left).unwrap_or_default();
        rustix::event::poll(&mut [PollFd::new(call, PollFlags::IN)], Some(&left))
    })
    .ok()?;
    let file = passing::receive(call, &mut [0], RecvFlags::DONTWAIT).ok()?.files.pop()?;
    serde_json::from_reader(BufReader::new(File::from(file))).ok()
}

pub(crate) fn answer_if_asked(node: &Node, call: &Hidden) {
    let mut question = [0];
    if rustix::net::recv(call, &mut question, RecvFlags::DONTWAIT).is_ok() {
        // The asker shows that there was no answer.
        let _ = match question {
            [QUESTION] => answer(call, &(command::line(), holdings(node))),
            [resources::QUESTION] => answer(call, &resources::own(node)),
            _ => Ok(()),
        };
    }
}

fn answer(call: &Hidden, answer: &impl Serialize) -> io::Result<()> {
    let mut file = File::from(rustix::fs::memfd_create("softcm", rustix::fs::MemfdFlags::CLOEXEC)?);
    let text = serde_json::to_vec(answer)?;
    if text.len() as u64 > file_size_limit() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.write_all(&text)?;
    file.rewind()?;
    Ok(passing::send(call, &[0], &[file.as_fd()])?)
}

fn holdings(node: &Node) -> Holdings {
    let (contexts, devices) = (node.ucma().snapshot(), node.devices());
    let living: HashMap<_, _> =
        node.ucma().cm().snapshot().into_iter().map(|info| (info.number, info)).collect();
    let mut ids: Vec<_> = (contexts.iter().filter(|id| id.removed || living.contains_key(&id.id)))
        .map(|context| {
            let info = living.get(&context.id);
            let guid = info.and_then(|info| info.device).map(|device| device.guid);
            let device = devices.iter().find(|device| Some(device.guid) == guid);
            let peer = info.and_then(|info| info.destination).filter(|peer| peer.port() != 0);
            ListedId {
                id: context.id.0,
                state: info.map_or(IdState::DeviceRemoval, |info| info.state).name().to_owned(),
                handshake: info.and_then(|info| info.handshake).map(|state| state.name().into()),
                port_space: info.map(|info| format!("{:?}", info.port_space).to_uppercase()),
                local: info.and_then(|info| info.source).map(|address| address.to_string()),
                peer: peer.map(|address| address.to_string()),
                device: device.map(|device| device.name.clone()),
                qp: info.and_then(|info| info.qp_nums).map(|(own, _)| own).filter(|qp| *qp != 0),
                queued_events: context.queued,
            }
        })
        .collect();
    ids.sort_by_key(|id| id.id);
    let qps = node.with_engine(|engine| engine.qp_summaries()).into_iter().map(|qp| ListedQp {
        qp: qp.number.0,
        service: qp.service.name().to_owned(),
        state: qp_state_name(qp.state).to_owned(),
        peer_qp: qp.peer.map(|peer| peer.0),
    });
    Holdings { ids, qps: qps.collect() }
}
