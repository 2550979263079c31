//! The objects of a fabric's processes, as RDMA netlink lists them.

use crate::listing::ask_everyone;
use serde::{Deserialize, Serialize};
use softcm_cm_core::{Address, IdInfo, IdState};
use softcm_fabric::{MAX_PROCESSES, Registry};
use softcm_node::Node;
use softcm_verbs::inventory::{Listed, Object};
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) const QUESTION: u8 = b'r';

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    /// The device's index. A listener on the wildcard address is on every device.
    pub device: Option<u32>,
    /// Unique among its process's objects of the kind, as are the handles in the details.
    pub handle: u32,
    pub details: Details,
}

/// Types and states are Linux's numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Details {
    Context,
    Pd { context: u32, users: u32 },
    Cq { context: u32, users: u32, entries: u32 },
    Region { pd: u32, lkey: u32, rkey: u32, length: u64 },
    Srq { pd: u32 },
    Qp(QpDetails),
    Id(IdDetails),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QpDetails {
    pub pd: u32,
    pub srq: Option<u32>,
    pub service: u8,
    pub state: u8,
    pub port: u8,
    pub peer: u32,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub migration: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdDetails {
    pub state: u8,
    pub port_space: u32,
    /// Its number and type.
    pub qp: Option<(u32, u8)>,
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
}

pub struct Owner {
    pub pid: u32,
    pub slot: u32,
    pub resources: Vec<Resource>,
}

impl Owner {
    /// Makes a handle unique in the fabric.
    pub fn number(&self, handle: u32) -> u32 {
        const HANDLES: u32 = u32::MAX / MAX_PROCESSES + 1;
        self.slot * HANDLES + handle % HANDLES
    }
}

/// The processes that answered within `patience`. A stopped one does not.
pub fn gather(registry: &Registry, patience: Duration) -> Vec<Owner> {
    (ask_everyone(registry, QUESTION, patience).into_iter())
        .filter_map(|(process, pid, answer)| {
            Some(Owner { pid, slot: process.slot(), resources: answer? })
        })
        .collect()
}

pub(crate) fn own(node: &Node) -> Vec<Resource> {
    let objects = node.with_engine(|engine| engine.inventory()).into_iter().map(of_object);
    objects.chain(node.ucma().cm().snapshot().iter().filter_map(of_id)).collect()
}

fn of_object(listed: Listed) -> Resource {
    let details = match listed.object {
        Object::Context => Details::Context,
        Object::Pd { context, users } => Details::Pd { context: context.0, users },
        Object::Cq { context, users, entries } => {
            Details::Cq { context: context.0, users, entries }
        }
        Object::Region { pd, lkey, rkey, length } => {
            Details::Region { pd: pd.0, lkey, rkey, length }
        }
        Object::Srq { pd } => Details::Srq { pd: pd.0 },
        Object::Qp { pd, srq, service, attributes } => Details::Qp(QpDetails {
            pd: pd.0,
            srq: srq.map(|srq| srq.0),
            service: service.0,
            state: attributes.qp_state as u8,
            port: attributes.port_num,
            peer: attributes.dest_qp_num,
            receive_psn: attributes.rq_psn,
            send_psn: attributes.sq_psn,
            migration: attributes.path_mig_state as u8,
        }),
    };
    Resource { device: Some(listed.device.0), handle: listed.handle, details }
}

/// Linux lists an id once it has a device.
fn of_id(info: &IdInfo) -> Option<Resource> {
    use IdState::*;
    const IN_LINUX: [IdState; 10] = [
        Idle,
        AddrQuery,
        AddrResolved,
        RouteQuery,
        RouteResolved,
        Connect,
        Disconnect,
        AddrBound,
        Listen,
        DeviceRemoval,
    ];
    let details = Details::Id(IdDetails {
        state: IN_LINUX.iter().position(|state| *state == info.state)? as u8,
        port_space: info.port_space as u32,
        qp: info.qp_nums.map(|(own, _)| (own, info.qp_type.0)).filter(|(own, _)| *own != 0),
        source: info.source.as_ref().and_then(Address::socket_addr),
        destination: info.destination.as_ref().and_then(Address::socket_addr),
    });
    let device = info.device.map(|device| device.index);
    let handle = info.number.0 as u32;
    (device.is_some() || info.state == Listen).then_some(Resource { device, handle, details })
}
