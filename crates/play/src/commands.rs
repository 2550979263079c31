//! Writes each command as bytes, as the C player does, so that an illegal value meets the same checks.

use softcm_cm_core::host::Command as Number;
use softcm_cm_core::{Address, Errno, PortSpace, QpType, Result};
use softcm_ucma_shim::layout::{self, EventResponse, HandleWithArgument, HandleWithResponse};
use softcm_ucma_shim::{Caller, Channel, sockaddr};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::player::{Id, NO_HANDLE};
use crate::step::{self, Command, Parameters};
use crate::{answers, names};

const RESOLVE_TIMEOUT_MS: u32 = 2000;

/// Stands for the caller's memory and descriptors, of which a command names at most one each.
#[derive(Default)]
struct Memory {
    option: Vec<u8>,
    response: Vec<u8>,
    other_channel: Option<Channel>,
}

impl Caller for Memory {
    fn copy_from(&mut self, _address: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(self.option.get(..into.len()).ok_or(Errno::EFAULT)?);
        Ok(())
    }

    fn copy_to(&mut self, _address: u64, bytes: &[u8]) -> Result<()> {
        self.response = bytes.to_vec();
        Ok(())
    }

    fn channel(&mut self, _fd: i32) -> Result<Channel> {
        self.other_channel.clone().ok_or(Errno::ENOENT)
    }
}

impl Memory {
    /// Gives the response, padded with zeros.
    fn write<Response: FromBytes>(
        mut self,
        channel: &Channel,
        number: Number,
        body: impl IntoBytes + Immutable,
    ) -> Result<Response> {
        let (in_len, out_len) = (size_of_val(&body) as u16, size_of::<Response>() as u16);
        let header = layout::Header { command: number as u32, in_len, out_len };
        channel.write(&[header.as_bytes(), body.as_bytes()].concat(), &mut self)?;
        self.response.resize(out_len.into(), 0);
        Response::read_from_bytes(&self.response).or(Err(Errno::EFAULT))
    }
}

fn write<Response: FromBytes>(
    channel: &Channel,
    number: Number,
    body: impl IntoBytes + Immutable,
) -> Result<Response> {
    Memory::default().write(channel, number, body)
}

/// For a command that has no response.
fn order(channel: &Channel, number: Number, body: impl IntoBytes + Immutable) -> Result<String> {
    write(channel, number, body).map(|()| String::new())
}

pub(crate) fn get_event(channel: &Channel) -> Result<EventResponse> {
    write(channel, Number::GetEvent, layout::GetEvent::new_zeroed())
}

/// Sends `command` on the id's channel, and gives what the answer has after `ok`. `destination` is
/// the channel that a migration names.
pub(crate) fn send(
    command: Command,
    id: &mut Id,
    channel: &Channel,
    destination: &Channel,
) -> Result<String> {
    let handle = id.handle;
    let with = |argument: u32| HandleWithArgument { id: handle, argument };
    let asking =
        |argument: u16| HandleWithResponse { response: 0, id: handle, argument: argument.into() };
    match command {
        Command::Create { space, .. } => create(channel, id, space),
        Command::Destroy => {
            let fetched = write(channel, Number::DestroyId, asking(0))?;
            id.handle = NO_HANDLE;
            Ok(answers::events_fetched(fetched))
        }
        Command::Bind { address, ip_only } => bind(channel, handle, address, ip_only),
        Command::Listen { backlog } => order(channel, Number::Listen, with(backlog)),
        Command::Resolve { to, from, ip_only } => resolve(channel, handle, to, from, ip_only),
        Command::Route { timeout_ms } => order(channel, Number::ResolveRoute, with(timeout_ms)),
        Command::Connect(parameters) => order(channel, Number::Connect, connection(id, parameters)),
        Command::Accept(parameters) => {
            let body = layout::Accept { uid: id.tag, connect: connection(id, parameters) };
            order(channel, Number::Accept, body)
        }
        Command::Establish => {
            let connect = layout::Connect { id: handle, ..FromZeros::new_zeroed() };
            order(channel, Number::Accept, layout::Accept { uid: 0, connect })
        }
        Command::Reject { data, reason } => {
            let (private_data, private_data_len, reserved) = (counting(data), data, [0; 2]);
            let body =
                layout::Reject { id: handle, private_data_len, reason, reserved, private_data };
            order(channel, Number::Reject, body)
        }
        Command::Disconnect => order(channel, Number::Disconnect, handle),
        Command::Notify { event } => order(channel, Number::Notify, with(event.into())),
        Command::QpAttr { state } => {
            write(channel, Number::InitQpAttr, asking(state)).map(answers::qp_attr)
        }
        Command::QueryRoute => write(channel, Number::QueryRoute, asking(0)).map(answers::route),
        Command::Query { option: option @ step::QUERY_PATH } => {
            write(channel, Number::Query, asking(option)).map(answers::paths)
        }
        Command::Query { option } => {
            write(channel, Number::Query, asking(option)).map(answers::addresses)
        }
        Command::Option { name, value } => set_option(channel, handle, name, value),
        Command::Join { group, flags } => join(channel, id, group, flags),
        Command::Leave { group } => {
            let membership = if handle == NO_HANDLE { NO_HANDLE } else { id.groups[group] };
            let body = HandleWithResponse { id: membership, ..asking(0) };
            let fetched = write(channel, Number::LeaveMcast, body)?;
            id.groups[group] = NO_HANDLE;
            Ok(answers::events_fetched(fetched))
        }
        Command::Migrate { channel: index } => {
            let memory = Memory { other_channel: Some(channel.clone()), ..Memory::default() };
            let fetched = memory.write(destination, Number::MigrateId, asking(0))?;
            id.channel = index;
            Ok(answers::events_fetched(fetched))
        }
    }
}

fn create(channel: &Channel, id: &mut Id, space: u16) -> Result<String> {
    id.is_datagram =
        [PortSpace::Udp as u16, PortSpace::Ipoib as u16, step::IB_DATAGRAM].contains(&space);
    let body = layout::CreateId {
        uid: id.tag,
        port_space: if space == step::IB_DATAGRAM { PortSpace::Ib as u16 } else { space },
        qp_type: if id.is_datagram { QpType::UD } else { QpType::RC }.0,
        ..FromZeros::new_zeroed()
    };
    id.handle = write(channel, Number::CreateId, body)?;
    Ok(String::new())
}

fn bind(channel: &Channel, id: u32, local: Address, ip_only: bool) -> Result<String> {
    if ip_only {
        let address = sockaddr::encode(Some(&local));
        return order(channel, Number::BindIp, layout::BindIp { response: 0, address, id });
    }
    let (size, address) = (sockaddr::size(&local), sockaddr::encode(Some(&local)));
    order(channel, Number::Bind, layout::Bind { id, size, reserved: 0, address })
}

fn resolve(
    channel: &Channel,
    id: u32,
    to: Address,
    from: Option<Address>,
    ip_only: bool,
) -> Result<String> {
    let timeout_ms = RESOLVE_TIMEOUT_MS;
    if ip_only {
        let [source, destination] = [from.as_ref(), Some(&to)].map(sockaddr::encode);
        let body = layout::ResolveIp { source, destination, id, timeout_ms };
        return order(channel, Number::ResolveIp, body);
    }
    let body = layout::ResolveAddr {
        id,
        timeout_ms,
        source_size: from.as_ref().map_or(0, sockaddr::size),
        destination_size: sockaddr::size(&to),
        reserved: 0,
        source: sockaddr::encode(from.as_ref()),
        destination: sockaddr::encode(Some(&to)),
    };
    order(channel, Number::ResolveAddr, body)
}

/// Private data that the receiver can tell from padding: 1, 2, 3 and so on.
fn counting(length: u8) -> [u8; 256] {
    std::array::from_fn(|index| if index < length.into() { index as u8 + 1 } else { 0 })
}

fn connection(id: &Id, given: Parameters) -> layout::Connect {
    let param = layout::ConnParam {
        qp_num: names::QP_BASE + given.qpn.map_or(id.tag as u32, u32::from),
        qkey: given.qkey,
        private_data: counting(given.data),
        private_data_len: given.data,
        srq: given.srq,
        responder_resources: given.resources,
        initiator_depth: given.depth,
        flow_control: given.flow,
        retry_count: given.retry,
        rnr_retry_count: given.rnr,
        valid: given.valid,
    };
    let ece = layout::Ece { vendor_id: given.vendor, options: given.ece };
    layout::Connect { param, id: id.handle, reserved: 0, ece }
}

fn set_option(channel: &Channel, id: u32, name: u16, value: u8) -> Result<String> {
    let is_int = [step::OPTION_REUSEADDR, step::OPTION_AFONLY].contains(&name);
    let option = if is_int { u32::from(value).as_bytes().to_vec() } else { vec![value] };
    let (name, len) = (name.into(), option.len() as u32);
    let body = layout::SetOption { value: 0, id, level: 0, name, len };
    let memory = Memory { option, ..Memory::default() };
    memory.write(channel, Number::SetOption, body).map(|()| String::new())
}

fn join(channel: &Channel, id: &mut Id, group: usize, flags: Option<u16>) -> Result<String> {
    let (to, uid) = (Address::from((names::GROUPS[group].1, 0)), id.tag);
    id.groups[group] = match flags {
        Some(flags) => {
            let (size, address) = (sockaddr::size(&to), sockaddr::encode(Some(&to)));
            let body = layout::Join { response: 0, uid, id: id.handle, size, flags, address };
            write(channel, Number::JoinMcast, body)?
        }
        None => {
            let address = sockaddr::encode(Some(&to));
            let body = layout::JoinIp { response: 0, uid, address, id: id.handle };
            write(channel, Number::JoinIpMcast, body)?
        }
    };
    Ok(String::new())
}
