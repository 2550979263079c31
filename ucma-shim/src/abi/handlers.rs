//! One function for each command. Each makes its checks in Linux's order, which decides the errno.

use std::mem::offset_of;
use std::time::Duration;

use softcm_cm_core::host::Command;
use softcm_cm_core::{
    Address, ConnParams, Ece, Errno, Event, EventKind, PortSpace, QpType, ReadLimits, RejectReason,
    Result,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::layout::{self, AddrResponse, Ask, EventResponse, PathResponse, RouteResponse, Tell};
use super::{Call, responses, sockaddr};
use crate::{GroupHandle, IdOption};

type Handler = fn(&mut Call<'_>) -> Result<()>;

/// By command number.
pub(super) const COMMANDS: [(Command, Handler); 25] = [
    (Command::CreateId, create_id),
    (Command::DestroyId, destroy_id),
    (Command::BindIp, bind_ip),
    (Command::ResolveIp, resolve_ip),
    (Command::ResolveRoute, resolve_route),
    (Command::QueryRoute, query_route),
    (Command::Connect, connect),
    (Command::Listen, listen),
    (Command::Accept, accept),
    (Command::Reject, reject),
    (Command::Disconnect, disconnect),
    (Command::InitQpAttr, init_qp_attr),
    (Command::GetEvent, get_event),
    (Command::GetOption, |_| Err(Errno::ENOSYS)),
    (Command::SetOption, set_option),
    (Command::Notify, notify),
    (Command::JoinIpMcast, join_ip),
    (Command::LeaveMcast, leave),
    (Command::MigrateId, migrate_id),
    (Command::Query, query),
    (Command::Bind, bind),
    (Command::ResolveAddr, resolve_addr),
    (Command::JoinMcast, join),
    // It asks a subnet manager, and RoCE has none.
    (Command::ResolveIbService, |_| Err(Errno::EINVAL)),
    (Command::WriteCmEvent, write_event),
];

const _: () = {
    let mut number = 0;
    while number < COMMANDS.len() {
        assert!(COMMANDS[number].0 as usize == number);
        number += 1;
    }
};

fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Errno::EINVAL) }
}

fn address(bytes: &[u8]) -> Result<Address> {
    sockaddr::parse(bytes).ok_or(Errno::EINVAL)
}

fn address_of_size(bytes: &[u8], size: u16) -> Result<Address> {
    sockaddr::parse(bytes).filter(|address| sockaddr::size(address) == size).ok_or(Errno::EINVAL)
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn create_id(call: &mut Call<'_>) -> Result<()> {
    call.require_room(size_of::<u32>())?;
    let body: layout::CreateId = call.read();
    let space = PortSpace::from_raw(body.port_space).ok_or(Errno::EINVAL)?;
    let handle =
        call.channel.create_id_and_tell(body.uid, space, QpType(body.qp_type), |handle| {
            call.respond(body.response, &handle.0)
        })?;
    call.handle(handle.0);
    Ok(())
}

fn destroy_id(call: &mut Call<'_>) -> Result<()> {
    call.require_room(size_of::<u32>())?;
    let body: Ask = call.read();
    let reported = call.channel.destroy_id(call.handle(body.id))?;
    call.respond(body.response, &reported)
}

fn migrate_id(call: &mut Call<'_>) -> Result<()> {
    let body: Ask = call.read();
    let from = call.caller.channel(body.argument as i32)?;
    let reported = call.channel.migrate_id(call.handle(body.id), &from)?;
    call.caller.copy_to(body.response, reported.as_bytes())
}

fn get_event(call: &mut Call<'_>) -> Result<()> {
    call.require_room(offset_of!(EventResponse, reserved))?;
    let body: layout::GetEvent = call.read();
    let delivery = call
        .channel
        .get_event_and_tell(|offered| call.respond(body.response, &responses::event(&offered)))?;
    call.handle(delivery.handle.0);
    Ok(())
}

fn write_event(call: &mut Call<'_>) -> Result<()> {
    let layout::WriteEvent { id, event, status, argument, .. } = call.read();
    let internal = event == EventKind::Internal as u32;
    require(internal || event == EventKind::User as u32)?;
    call.channel.queue_own_event(call.handle(id), Event::User { internal, status, argument })
}

fn bind_ip(call: &mut Call<'_>) -> Result<()> {
    let body: layout::BindIp = call.read();
    call.channel.bind(call.handle(body.id), address(&body.address)?)
}

fn bind(call: &mut Call<'_>) -> Result<()> {
    let body: layout::Bind = call.read();
    require(body.reserved == 0)?;
    call.channel.bind(call.handle(body.id), address_of_size(&body.address, body.size)?)
}

fn listen(call: &mut Call<'_>) -> Result<()> {
    let body: Tell = call.read();
    call.channel.listen(call.handle(body.id), body.argument)
}

fn resolve_ip(call: &mut Call<'_>) -> Result<()> {
    let body: layout::ResolveIp = call.read();
    let source = sockaddr::has_family(&body.source).then(|| address(&body.source)).transpose()?;
    let (destination, timeout) = (address(&body.destination)?, milliseconds(body.timeout_ms));
    call.channel.resolve_addr(call.handle(body.id), source, destination, timeout)
}

fn resolve_addr(call: &mut Call<'_>) -> Result<()> {
    let body: layout::ResolveAddr = call.read();
    require(body.reserved == 0)?;
    let destination = address_of_size(&body.destination, body.destination_size)?;
    let source = match body.source_size {
        0 if !sockaddr::has_family(&body.source) => None,
        0 => Some(sockaddr::parse(&body.source).ok_or(Errno::EAFNOSUPPORT)?),
        size => Some(address_of_size(&body.source, size)?),
    };
    let timeout = milliseconds(body.timeout_ms);
    call.channel.resolve_addr(call.handle(body.id), source, destination, timeout)
}

fn resolve_route(call: &mut Call<'_>) -> Result<()> {
    let body: Tell = call.read();
    call.channel.resolve_route(call.handle(body.id), milliseconds(body.argument))
}

/// Older programs end CONNECT and ACCEPT before the ECE field.
fn read_with_optional_ece<T: FromBytes + IntoBytes>(call: &mut Call<'_>) -> Result<T> {
    require(call.in_len >= size_of::<T>() - size_of::<layout::Ece>())?;
    call.body = &call.body[..call.in_len.min(call.body.len())];
    Ok(call.read())
}

fn conn_params(body: &layout::Connect) -> Option<ConnParams<'_>> {
    let param = &body.param;
    (param.valid != 0).then(|| ConnParams {
        qp_num: param.qp_num,
        private_data: &param.private_data[..param.private_data_len.into()],
        limits: ReadLimits {
            responder_resources: param.responder_resources,
            initiator_depth: param.initiator_depth,
        },
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        // Only the low bit fits in the message.
        flow_control: param.flow_control & 1 != 0,
        srq: param.srq != 0,
        qkey: param.qkey,
        ece: Ece { vendor_id: body.ece.vendor_id, options: body.ece.options },
    })
}

fn connect(call: &mut Call<'_>) -> Result<()> {
    let body: layout::Connect = read_with_optional_ece(call)?;
    call.channel.connect(call.handle(body.id), &conn_params(&body).ok_or(Errno::EINVAL)?)
}

fn accept(call: &mut Call<'_>) -> Result<()> {
    let body: layout::Accept = read_with_optional_ece(call)?;
    let handle = call.handle(body.connect.id);
    match conn_params(&body.connect) {
        Some(params) => call.channel.accept(handle, body.uid, &params),
        None => call.channel.establish(handle),
    }
}

fn reject(call: &mut Call<'_>) -> Result<()> {
    let body: layout::Reject = call.read();
    let reason = match body.reason {
        0 => RejectReason::CONSUMER,
        reason => RejectReason(reason.into()),
    };
    let private_data = &body.private_data[..body.private_data_len.into()];
    call.channel.reject(call.handle(body.id), reason, private_data)
}

fn disconnect(call: &mut Call<'_>) -> Result<()> {
    let id: u32 = call.read();
    call.channel.disconnect(call.handle(id))
}

fn notify(call: &mut Call<'_>) -> Result<()> {
    // Values of `enum ibv_event_type`.
    const COMM_EST: u32 = 4;
    const PATH_MIG: u32 = 6;
    let body: Tell = call.read();
    call.channel.downcall(call.handle(body.id), |_, id| match body.argument {
        COMM_EST => id.notify_established(),
        PATH_MIG => id.notify_path_migrated(),
        _ => Err(Errno::EINVAL),
    })
}

fn init_qp_attr(call: &mut Call<'_>) -> Result<()> {
    call.require_room(size_of::<layout::QpAttr>())?;
    let body: Ask = call.read();
    let state = softcm_abi::QpState::from_raw(body.argument).ok_or(Errno::EINVAL)?.into();
    let attr = call.channel.qp_attr(call.handle(body.id), state)?;
    call.respond(body.response, &responses::qp_attr(body.argument, &attr))
}

fn query_route(call: &mut Call<'_>) -> Result<()> {
    call.require_room(offset_of!(RouteResponse, device_index))?;
    let body: Ask = call.read();
    let info = call.channel.query(call.handle(body.id))?;
    call.respond(body.response, &responses::route(&info))
}

fn query(call: &mut Call<'_>) -> Result<()> {
    const ADDRESSES: u32 = 0;
    const PATHS: u32 = 1;
    const GIDS: u32 = 2;
    let body: Ask = call.read();
    let info = call.channel.query(call.handle(body.id))?;
    match body.argument {
        ADDRESSES | GIDS => {
            call.require_room(offset_of!(AddrResponse, device_index))?;
            let describe =
                if body.argument == GIDS { responses::gids } else { responses::addresses };
            call.respond(body.response, &describe(&info))
        }
        PATHS => {
            let count_only = offset_of!(PathResponse, path);
            call.require_room(count_only)?;
            if info.path.is_none() || call.out_len < size_of::<PathResponse>() {
                call.out_len = count_only;
            }
            call.respond(body.response, &responses::paths(&info))
        }
        _ => Err(Errno::ENOSYS),
    }
}

fn set_option(call: &mut Call<'_>) -> Result<()> {
    /// Linux's largest allocation.
    const LONGEST_VALUE: u32 = 4 << 20;
    let body: layout::SetOption = call.read();
    require(body.len <= LONGEST_VALUE)?;
    call.channel.downcall(call.handle(body.id), |_, id| {
        let mut value = vec![0; body.len as usize];
        if !value.is_empty() {
            call.caller.copy_from(body.value, &mut value)?;
        }
        parse_option(body.level, body.name, &value)?.apply(id)
    })
}

fn parse_option(level: u32, name: u32, value: &[u8]) -> Result<IdOption> {
    const ID_LEVEL: u32 = 0;
    const IB_LEVEL: u32 = 1;
    let byte = || u8::read_from_bytes(value).or(Err(Errno::EINVAL));
    let flag = || u32::read_from_bytes(value).map(|flag| flag != 0).or(Err(Errno::EINVAL));
    match (level, name) {
        (ID_LEVEL, 0) => byte().map(IdOption::TypeOfService),
        (ID_LEVEL, 1) => flag().map(IdOption::ReuseAddress),
        (ID_LEVEL, 2) => flag().map(IdOption::FamilyOnly),
        (ID_LEVEL, 3) => byte().map(IdOption::AckTimeout),
        (IB_LEVEL, 1) => {
            let mut path = layout::PackedPath::new_zeroed();
            require(value.len().is_multiple_of(size_of_val(&path)))?;
            let is_primary = |chunk: &&[u8]| chunk.starts_with(responses::PRIMARY_PATH.as_bytes());
            let primary = value.chunks(size_of_val(&path)).find(is_primary).ok_or(Errno::EINVAL)?;
            path.as_mut_bytes().copy_from_slice(primary);
            Ok(IdOption::Path(responses::unpack_path(&path)))
        }
        _ => Err(Errno::ENOSYS),
    }
}

fn join_ip(call: &mut Call<'_>) -> Result<()> {
    let body: layout::JoinIp = call.read();
    let group = address(&body.address)?;
    call.require_room(size_of::<u32>())?;
    join_group(call, body.id, body.uid, group, body.response)
}

fn join(call: &mut Call<'_>) -> Result<()> {
    // A full member and a send-only one differ only in whether librdmacm attaches the QP.
    const SEND_ONLY: u16 = 1;
    let body: layout::Join = call.read();
    let group = address(&body.address)?;
    call.require_room(size_of::<u32>())?;
    require(body.size == sockaddr::size(&group) && body.flags <= SEND_ONLY)?;
    join_group(call, body.id, body.uid, group, body.response)
}

fn join_group(call: &mut Call<'_>, id: u32, uid: u64, group: Address, response: u64) -> Result<()> {
    let handle = call.handle(id);
    call.channel.join_and_tell(handle, uid, group, |group| call.respond(response, &group.0))?;
    Ok(())
}

fn leave(call: &mut Call<'_>) -> Result<()> {
    call.require_room(size_of::<u32>())?;
    let body: Ask = call.read();
    let reported = call.channel.leave(GroupHandle(body.id))?;
    call.respond(body.response, &reported)
}
