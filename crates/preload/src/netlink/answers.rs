//! What Linux answers to each request about devices.

use super::message::Attribute::*;
use super::message::{Body, DONE, ERROR, HEADER_LEN, NLDEV, Request, command};
use super::resources::Kind;
use crate::kernel_files::{self, CHANNEL_ABI, DRIVER_ABI};
use libc::{NLM_F_ACK, NLM_F_CAPPED, NLM_F_DUMP, NLM_F_MULTI, NLM_F_REQUEST};
use rustix::io::{Errno, Result};
use softcm_abi::ibv_port_attr;
use softcm_fabric::DeviceEntry;
use softcm_lab_agent::resources::Owner;
use softcm_verbs::{Card, GidEntry};

/// The one port of a device.
pub(super) const PORT: u32 = 1;

pub(super) struct Device {
    pub index: u32,
    pub entry: DeviceEntry,
    pub card: Card,
    pub port: ibv_port_attr,
    /// Its interface is the port's.
    pub first_gid: Option<GidEntry>,
}

/// What the requests are about.
pub(super) trait Fabric {
    fn devices(&self) -> Result<Vec<Device>>;
    fn counters(&self, device: &Device) -> Result<Vec<(&'static str, u64)>>;
    fn owners(&self) -> Result<Vec<Owner>>;
    /// Whether the caller has `CAP_NET_ADMIN`.
    fn is_privileged(&self) -> bool;
}

/// The datagrams that answer one from the socket with this port.
pub(super) fn replies(datagram: &[u8], port: u32, fabric: &impl Fabric) -> Vec<Vec<u8>> {
    let mut replies = Vec::new();
    for request in Request::all(datagram) {
        let status = |error: Option<Errno>| error.map_or(0, |it| -it.raw_os_error()).to_ne_bytes();
        let is_command = request.has(NLM_F_REQUEST) && request.kind >= libc::NLMSG_MIN_TYPE as u16;
        let outcome = match request.kind.wrapping_sub(NLDEV) {
            _ if !is_command => Ok(()),
            code if command::PRIVILEGED.contains(&code) => {
                Err(if fabric.is_privileged() { Errno::OPNOTSUPP } else { Errno::PERM })
            }
            code if request.has(NLM_F_DUMP) => match dump(code, &request, fabric) {
                // A dump that has begun reports at its end, and is not acknowledged.
                Some(dumped) => {
                    let part = |kind, body: &[u8]| request.reply(kind, NLM_F_MULTI, port, body);
                    replies.extend(dumped.iter().flatten().map(|body| part(request.kind, &body.0)));
                    replies.push(part(DONE, &status(dumped.err())));
                    continue;
                }
                None => Err(Errno::INVAL),
            },
            code => single(code, &request, fabric).map(|body| {
                // Linux gives a port the type of a device.
                let code = if code == command::PORT_GET { command::GET } else { code };
                replies.push(request.reply(NLDEV + code, 0, port, &body.0));
            }),
        };
        if outcome.is_err() || request.has(NLM_F_ACK) {
            let (flags, echo) = match outcome {
                Ok(()) => (NLM_F_CAPPED, &request.bytes[..HEADER_LEN]),
                Err(_) => (0, request.bytes),
            };
            let mut body = [&status(outcome.err()), echo].concat();
            body.resize(body.len().next_multiple_of(4), 0);
            replies.push(request.reply(ERROR, flags, port, &body));
        }
    }
    replies
}

/// The device that a request names, and whether it names the port too.
fn target(request: &Request<'_>, fabric: &impl Fabric) -> Result<(Device, bool)> {
    let index = request.number(DeviceIndex)?.ok_or(Errno::INVAL)?;
    let device = fabric.devices()?.into_iter().find(|device| device.index == index);
    let port = request.number(PortIndex)?;
    Ok((
        device.filter(|_| port.is_none_or(|port| port == PORT)).ok_or(Errno::INVAL)?,
        port.is_some(),
    ))
}

fn with_port(request: &Request<'_>, fabric: &impl Fabric) -> Result<Device> {
    target(request, fabric)
        .and_then(|(device, has_port)| has_port.then_some(device).ok_or(Errno::INVAL))
}

/// `None` for a command that cannot be dumped.
fn dump(code: u16, request: &Request<'_>, fabric: &impl Fabric) -> Option<Result<Vec<Body>>> {
    Some(match code {
        command::GET => fabric.devices().map(|all| all.iter().map(Device::description).collect()),
        command::PORT_GET => target(request, fabric).map(|(device, _)| vec![device.port()]),
        command::RES_GET => fabric.owners().and_then(|owners| {
            Ok(fabric.devices()?.iter().map(|device| Kind::summary(device, &owners)).collect())
        }),
        // No QP has counters of its own.
        command::STAT_GET => (request.attribute(CountedResource).ok_or(Errno::INVAL))
            .and_then(|_| target(request, fabric).map(|_| Vec::new())),
        _ => {
            let kind = Kind::listed_by(code)?;
            target(request, fabric).and_then(|(device, has_port)| {
                Ok(kind.list(&device, has_port, &fabric.owners()?, fabric.is_privileged()))
            })
        }
    })
}

fn single(code: u16, request: &Request<'_>, fabric: &impl Fabric) -> Result<Body> {
    match code {
        command::GET => Ok(target(request, fabric)?.0.description()),
        command::PORT_GET => Ok(with_port(request, fabric)?.port()),
        command::SYS_GET => Ok(Body::default().u8(SharesNamespaces, 1).u8(CopiesOnFork, 1)),
        command::GET_CHARDEV => character_device(request, fabric),
        command::RES_GET => Ok(Kind::summary(&target(request, fabric)?.0, &fabric.owners()?)),
        command::STAT_GET => {
            let device = with_port(request, fabric)?;
            let head = device.head().u32(PortIndex, PORT);
            if request.attribute(CountedResource).is_some() {
                return Ok(head.u32(CounterMode, 0));
            }
            let entry =
                |(name, value)| Body::default().text(CounterName, name).u64(CounterValue, value);
            Ok(head.table((Counters, Counter), fabric.counters(&device)?.into_iter().map(entry)))
        }
        _ => {
            let kind = Kind::listed_by(code).ok_or(Errno::INVAL)?;
            let number = request.number(kind.number_attribute())?.ok_or(Errno::INVAL)?;
            let (device, has_port) = target(request, fabric)?;
            if has_port != kind.is_on_a_port() {
                return Err(Errno::INVAL);
            }
            kind.find(&device, number, &fabric.owners()?, fabric.is_privileged())
                .ok_or(Errno::NOENT)
        }
    }
}

/// librdmacm asks this as it starts. That answer needs no fabric.
fn character_device(request: &Request<'_>, fabric: &impl Fabric) -> Result<Body> {
    const UNKNOWN_DRIVER: u32 = 0;
    let kind = request.attribute(NodeKind).ok_or(Errno::INVAL)?;
    let device = match (request.attribute(DeviceIndex), request.attribute(PortIndex)) {
        (None, None) => None,
        _ => Some(target(request, fabric)?.0.entry),
    };
    // The C library's form of a small device number is also the kernel's.
    let node = |name: &str, number, abi| {
        Body::default().u64(NodeNumber, number).u64(NodeAbi, abi).text(NodeName, name)
    };
    match (kind.split(|byte| *byte == 0).next(), device) {
        // Given a number, librdmacm looks in `/dev/char` when an open fails. That loses the reason,
        // and could find the kernel's own device.
        (Some(b"rdma_cm"), None) => Ok(node("rdma_cm", 0, CHANNEL_ABI)),
        (Some(b"uverbs"), Some(device)) => {
            let number = kernel_files::node_device_number(&device);
            Ok(node(&kernel_files::node_name(&device), number, DRIVER_ABI)
                .u32(DriverId, UNKNOWN_DRIVER))
        }
        (Some(b"rdma_cm" | b"uverbs"), _) => Err(Errno::OPNOTSUPP),
        _ => Err(Errno::NOENT),
    }
}

impl Device {
    /// Every message about it starts so.
    pub(super) fn head(&self) -> Body {
        Body::default().u32(DeviceIndex, self.index).text(DeviceName, &self.entry.name)
    }

    fn description(&self) -> Body {
        self.head()
            .u32(PortIndex, PORT)
            .u64(Capabilities, self.card.attributes(self.entry.guid).device_cap_flags_ex)
            .text(Firmware, self.card.firmware)
            .u64(NodeGuid, self.entry.guid)
            .u64(SystemImageGuid, self.entry.guid)
            .u8(NodeType, softcm_abi::NodeType::Ca as u8)
            .u8(AdaptiveModeration, 0)
            .text(Protocol, "roce")
    }

    fn port(&self) -> Body {
        self.head()
            .u32(PortIndex, PORT)
            .u8(PortState, self.port.state as u8)
            .u8(PhysicalState, self.port.phys_state)
            .with(self.first_gid.as_ref(), |body, gid| {
                body.u32(InterfaceIndex, gid.interface).text(InterfaceName, &gid.interface_name)
            })
    }
}
