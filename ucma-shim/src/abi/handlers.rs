//! One function for each command. Each makes its checks in Linux's order, which decides the errno.

use std::mem::offset_of;
use std::time::Duration;

use softcm_cm_core::host::{Checked, Command, Refusal};
use softcm_cm_core::{
    Address, ConnParams, Ece, Event, EventKind, PortSpace, QpType, ReadLimits, RejectReason,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::layout::{
    self, AddrResponse, EventResponse, HandleWithArgument, HandleWithResponse, PathResponse,
    RouteResponse,
};
use super::{Call, responses, sockaddr};
use crate::{GroupHandle, IdOption};

type Handler = fn(&mut Call<'_>) -> Checked<()>;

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
    (Command::GetOption, |_| Err(Refusal::NotImplemented)),
    (Command::SetOption, set_option),
    (Command::Notify, notify),
    (Command::JoinIpMcast, join_ip),
    (Command::LeaveMcast, leave),
    (Command::MigrateId, migrate_id),
    (Command::Query, query),
    (Command::Bind, bind),
    (Command::ResolveAddr, resolve_addr),
    (Command::JoinMcast, join),
    (Command::ResolveIbService, |_| Err(Refusal::NoSubnetManager)),
    (Command::WriteCmEvent, write_event),
];

const _: () = {
    let mut number = 0;
    while number < COMMANDS.len() {
        assert!(COMMANDS[number].0 as usize == number);
        number += 1;
    }
};

/// Refuses the `value` of a command's `field` unless `condition` holds.
fn require(condition: bool, field: &'static str, value: impl Into<u32>) -> Checked<()> {
    if condition { Ok(()) } else { Err(Refusal::BadValue { field, value: value.into() }) }
}

fn address(bytes: &[u8]) -> Checked<Address> {
    sockaddr::parse(bytes).ok_or(Refusal::BadAddress)
}

fn address_of_size(bytes: &[u8], size: u16) -> Checked<Address> {
    sockaddr::parse(bytes)
        .filter(|address| sockaddr::size(address) == size)
        .ok_or(Refusal::BadAddress)
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

fn create_id(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(size_of::<u32>())?;
    let body: layout::CreateId = call.read();
    let space = PortSpace::from_raw(body.port_space)
        .ok_or(Refusal::BadValue { field: "port space", value: body.port_space.into() })?;
    let handle =
        call.channel.create_id_and_respond(body.uid, space, QpType(body.qp_type), |handle| {
            call.respond(body.response, &handle.0)
        })?;
    call.handle(handle.0);
    Ok(())
}

fn destroy_id(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(size_of::<u32>())?;
    let body: HandleWithResponse = call.read();
    let reported = call.channel.try_destroy_id(call.handle(body.id))?;
    call.respond(body.response, &reported)
}

fn migrate_id(call: &mut Call<'_>) -> Checked<()> {
    let body: HandleWithResponse = call.read();
    let from = call.caller.channel(body.argument as i32).map_err(Refusal::Caller)?;
    let reported = call.channel.try_migrate_id(call.handle(body.id), &from)?;
    call.caller.copy_to(body.response, reported.as_bytes()).map_err(Refusal::Caller)
}

fn get_event(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(offset_of!(EventResponse, reserved))?;
    let body: layout::GetEvent = call.read();
    let delivery = call.channel.get_event_and_respond(|pending| {
        call.respond(body.response, &responses::event(&pending))
    })?;
    call.handle(delivery.handle.0);
    Ok(())
}

fn write_event(call: &mut Call<'_>) -> Checked<()> {
    let layout::WriteEvent { id, event, status, argument, .. } = call.read();
    let internal = event == EventKind::Internal as u32;
    require(internal || event == EventKind::User as u32, "event type", event)?;
    call.channel.queue_own_event(call.handle(id), Event::User { internal, status, argument })
}

fn bind_ip(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::BindIp = call.read();
    let (handle, address) = (call.handle(body.id), address(&body.address)?);
    call.channel.downcall(handle, |_, id| id.bind(address))
}

fn bind(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::Bind = call.read();
    require(body.reserved == 0, "reserved field", body.reserved)?;
    let (handle, address) = (call.handle(body.id), address_of_size(&body.address, body.size)?);
    call.channel.downcall(handle, |_, id| id.bind(address))
}

fn listen(call: &mut Call<'_>) -> Checked<()> {
    let body: HandleWithArgument = call.read();
    call.channel.try_listen(call.handle(body.id), body.argument)
}

fn resolve_ip(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::ResolveIp = call.read();
    let source = sockaddr::has_family(&body.source).then(|| address(&body.source)).transpose()?;
    let (destination, timeout) = (address(&body.destination)?, milliseconds(body.timeout_ms));
    call.on_id(body.id, |id| id.resolve_addr(source, destination, timeout))
}

fn resolve_addr(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::ResolveAddr = call.read();
    require(body.reserved == 0, "reserved field", body.reserved)?;
    let destination = address_of_size(&body.destination, body.destination_size)?;
    let source = match body.source_size {
        0 if !sockaddr::has_family(&body.source) => None,
        0 => Some(sockaddr::parse(&body.source).ok_or(Refusal::UnknownSourceFamily)?),
        size => Some(address_of_size(&body.source, size)?),
    };
    let timeout = milliseconds(body.timeout_ms);
    call.on_id(body.id, |id| id.resolve_addr(source, destination, timeout))
}

fn resolve_route(call: &mut Call<'_>) -> Checked<()> {
    let body: HandleWithArgument = call.read();
    call.on_id(body.id, |id| id.resolve_route(milliseconds(body.argument)))
}

/// Older programs end CONNECT and ACCEPT before the ECE field.
fn read_with_optional_ece<T: FromBytes + IntoBytes>(call: &mut Call<'_>) -> Checked<T> {
    let needed = size_of::<T>() - size_of::<layout::Ece>();
    if call.in_len < needed {
        return Err(Refusal::CommandTooShort { length: call.in_len, needed });
    }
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

fn connect(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::Connect = read_with_optional_ece(call)?;
    let (handle, params) = (call.handle(body.id), conn_params(&body).ok_or(Refusal::NoConnParams)?);
    call.channel.downcall(handle, |_, id| id.connect(&params))
}

fn accept(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::Accept = read_with_optional_ece(call)?;
    let handle = call.handle(body.connect.id);
    match conn_params(&body.connect) {
        Some(params) => call.channel.try_accept(handle, body.uid, &params),
        None => call.channel.downcall(handle, |_, id| id.establish()),
    }
}

fn reject(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::Reject = call.read();
    let reason = match body.reason {
        0 => RejectReason::CONSUMER,
        reason => RejectReason(reason.into()),
    };
    let private_data = &body.private_data[..body.private_data_len.into()];
    call.channel.try_reject(call.handle(body.id), reason, private_data)
}

fn disconnect(call: &mut Call<'_>) -> Checked<()> {
    call.on_id(call.read(), |id| id.disconnect())
}

fn notify(call: &mut Call<'_>) -> Checked<()> {
    // Values of `enum ibv_event_type`.
    const COMM_EST: u32 = 4;
    const PATH_MIG: u32 = 6;
    let body: HandleWithArgument = call.read();
    call.on_id(body.id, |id| match body.argument {
        COMM_EST => id.notify_established(),
        PATH_MIG => id.notify_path_migrated(),
        _ => Err(Refusal::BadValue { field: "QP event", value: body.argument }),
    })
}

fn init_qp_attr(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(size_of::<layout::QpAttr>())?;
    let body: HandleWithResponse = call.read();
    let state = softcm_abi::QpState::from_raw(body.argument)
        .ok_or(Refusal::BadValue { field: "QP state", value: body.argument })?
        .into();
    let attr = call.on_id(body.id, |id| id.qp_attr(state))?;
    call.respond(body.response, &responses::qp_attr(body.argument, &attr))
}

fn query_route(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(offset_of!(RouteResponse, device_index))?;
    let body: HandleWithResponse = call.read();
    let info = call.on_id(body.id, |id| id.info())?;
    call.respond(body.response, &responses::route(&info))
}

fn query(call: &mut Call<'_>) -> Checked<()> {
    const ADDRESSES: u32 = 0;
    const PATHS: u32 = 1;
    const GIDS: u32 = 2;
    let body: HandleWithResponse = call.read();
    let info = call.on_id(body.id, |id| id.info())?;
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
        _ => Err(Refusal::UnknownQuery(body.argument)),
    }
}

fn set_option(call: &mut Call<'_>) -> Checked<()> {
    /// Linux's largest allocation.
    const LONGEST_VALUE: u32 = 4 << 20;
    let body: layout::SetOption = call.read();
    require(body.len <= LONGEST_VALUE, "length of the option", body.len)?;
    call.channel.downcall(call.handle(body.id), |_, id| {
        let mut value = vec![0; body.len as usize];
        if !value.is_empty() {
            call.caller.copy_from(body.value, &mut value).map_err(Refusal::Caller)?;
        }
        parse_option(body.level, body.name, &value)?.apply(id)
    })
}

fn parse_option(level: u32, name: u32, value: &[u8]) -> Checked<IdOption> {
    const ID_LEVEL: u32 = 0;
    const IB_LEVEL: u32 = 1;
    let bad_length = Refusal::BadValue { field: "length of the option", value: value.len() as u32 };
    let byte = || u8::read_from_bytes(value).or(Err(bad_length));
    let flag = || u32::read_from_bytes(value).map(|flag| flag != 0).or(Err(bad_length));
    match (level, name) {
        (ID_LEVEL, 0) => byte().map(IdOption::TypeOfService),
        (ID_LEVEL, 1) => flag().map(IdOption::ReuseAddress),
        (ID_LEVEL, 2) => flag().map(IdOption::FamilyOnly),
        (ID_LEVEL, 3) => byte().map(IdOption::AckTimeout),
        (IB_LEVEL, 1) => {
            let mut path = layout::PackedPath::new_zeroed();
            if !value.len().is_multiple_of(size_of_val(&path)) {
                return Err(bad_length);
            }
            let is_primary = |chunk: &&[u8]| chunk.starts_with(responses::PRIMARY_PATH.as_bytes());
            let primary =
                value.chunks(size_of_val(&path)).find(is_primary).ok_or(Refusal::NoPrimaryPath)?;
            path.as_mut_bytes().copy_from_slice(primary);
            Ok(IdOption::Path(responses::unpack_path(&path)))
        }
        _ => Err(Refusal::UnknownOption { level, name }),
    }
}

fn join_ip(call: &mut Call<'_>) -> Checked<()> {
    let body: layout::JoinIp = call.read();
    let group = address(&body.address)?;
    call.require_room(size_of::<u32>())?;
    join_group(call, body.id, body.uid, group, body.response)
}

fn join(call: &mut Call<'_>) -> Checked<()> {
    // A full member and a send-only one differ only in whether librdmacm attaches the QP.
    const SEND_ONLY: u16 = 1;
    let body: layout::Join = call.read();
    let group = address(&body.address)?;
    call.require_room(size_of::<u32>())?;
    require(body.size == sockaddr::size(&group), "size of the address", body.size)?;
    require(body.flags <= SEND_ONLY, "join flags", body.flags)?;
    join_group(call, body.id, body.uid, group, body.response)
}

fn join_group(
    call: &mut Call<'_>,
    id: u32,
    uid: u64,
    group: Address,
    response: u64,
) -> Checked<()> {
    let handle = call.handle(id);
    call.channel.join_and_respond(handle, uid, group, |group| call.respond(response, &group.0))?;
    Ok(())
}

fn leave(call: &mut Call<'_>) -> Checked<()> {
    call.require_room(size_of::<u32>())?;
    let body: HandleWithResponse = call.read();
    let reported = call.channel.try_leave(GroupHandle(body.id))?;
    call.respond(body.response, &reported)
}
