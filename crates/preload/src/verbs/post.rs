//! Posting lists of work requests.

use super::address::Ah;
use super::elements;
use super::memory::Mw;
use super::qp::Qp;
use crate::boundary::{Error, Result, caught, data_status, require};
use crate::process::Owner;
use smallvec::SmallVec;
use softcm_abi::{
    MwType, QpType, SendFlags, WrOpcode, ibv_mw_bind, ibv_recv_wr, ibv_send_wr, ibv_sge,
};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Verb};
use softcm_node::{Node, Poster};
use softcm_verbs::limits::{MAX_INLINE, MAX_SGE};
use softcm_verbs::{
    CallSite, PlainRequest, Qpn, ReceiveTarget, Room, SendData, SendRequest, Target, within,
};
use std::ffi::c_int;

/// # Safety
///
/// `first` points to `count` elements, unless that is more than any queue allows.
#[inline(always)]
pub(super) unsafe fn list_of<'a>(first: *const ibv_sge, count: usize) -> Result<&'a [ibv_sge]> {
    // SAFETY: as the caller promises.
    within("num_sge", count, 0..=MAX_SGE).map(|_| unsafe { elements(first, count) })
}

#[inline(always)]
pub(super) fn registered(list: &[ibv_sge]) -> SendData {
    match list {
        [only] => SendData::One(*only),
        _ => SendData::Registered(SmallVec::from_slice(list)),
    }
}

/// # Safety
///
/// Each piece is the address and length of readable memory.
#[inline]
pub(super) unsafe fn inline(pieces: impl Iterator<Item = (*const u8, usize)>) -> Result<SendData> {
    let mut bytes = SmallVec::new();
    for (address, length) in pieces {
        within("the inline length", length.saturating_add(bytes.len()), 0..=MAX_INLINE)?;
        // SAFETY: as the caller promises.
        bytes.extend_from_slice(unsafe { elements(address, length) });
    }
    Ok(SendData::Inline(bytes))
}

/// # Safety
///
/// `wr` is a work request, with the members set that its opcode calls for.
#[inline(always)]
pub(super) unsafe fn request_of(wr: *const ibv_send_wr, service: QpType) -> Result<SendRequest> {
    // SAFETY: as the caller promises.
    unsafe {
        let opcode = WrOpcode::from_raw((*wr).opcode).ok_or(Error::BadArgument("opcode"))?;
        let (flags, to) = (SendFlags::from_bits_truncate((*wr).send_flags), (*wr).wr);
        let target = match opcode {
            WrOpcode::Send | WrOpcode::SendWithImm if service == QpType::UD => {
                let ah = to.ud.ah.cast::<Ah>().as_ref().ok_or(Error::BadArgument("wr.ud.ah"))?;
                Target::Datagram { ah: ah.id, qp: Qpn(to.ud.remote_qpn), qkey: to.ud.remote_qkey }
            }
            WrOpcode::Write | WrOpcode::WriteWithImm | WrOpcode::Read | WrOpcode::AtomicWrite => {
                Target::Memory { address: to.rdma.remote_addr, key: to.rdma.rkey }
            }
            WrOpcode::CompareSwap => Target::Atomic {
                address: to.atomic.remote_addr,
                key: to.atomic.rkey,
                operand: to.atomic.swap,
                compare: to.atomic.compare_add,
            },
            WrOpcode::FetchAdd => Target::Atomic {
                address: to.atomic.remote_addr,
                key: to.atomic.rkey,
                operand: to.atomic.compare_add,
                compare: 0,
            },
            WrOpcode::BindMw => {
                let bind = (*wr).bind_mw;
                Target::Window(
                    bind.mw
                        .cast::<Mw>()
                        .as_ref()
                        .ok_or(Error::BadArgument("bind_mw.mw"))?
                        .binding(bind.rkey, &bind.bind_info),
                )
            }
            // Only `ibv_wr_flush` can say what to flush.
            WrOpcode::Send
            | WrOpcode::SendWithImm
            | WrOpcode::SendWithInv
            | WrOpcode::LocalInv
            | WrOpcode::Flush => Target::None,
        };
        let list = list_of((*wr).sg_list, (*wr).num_sge as usize)?;
        let data = match flags.contains(SendFlags::INLINE) {
            true => inline(
                list.iter().map(|element| (element.addr as *const u8, element.length as usize)),
            )?,
            false => registered(list),
        };
        Ok(SendRequest { wr_id: (*wr).wr_id, opcode, flags, word: (*wr).imm_data, target, data })
    }
}

/// Builds the request, if it is a send, write or read of one registered piece on a connection.
///
/// # Safety
///
/// As for [`request_of`].
#[inline(always)]
unsafe fn plain(wr: *const ibv_send_wr, service: QpType) -> Option<PlainRequest> {
    // SAFETY: as the caller promises.
    unsafe {
        let opcode = WrOpcode::from_raw((*wr).opcode)?;
        let flags = SendFlags::from_bits_truncate((*wr).send_flags);
        if (*wr).num_sge != 1 || flags.contains(SendFlags::INLINE) || service == QpType::UD {
            return None;
        }
        let (address, key) = match opcode {
            WrOpcode::Send | WrOpcode::SendWithImm => (0, 0),
            WrOpcode::Write | WrOpcode::WriteWithImm | WrOpcode::Read => {
                ((*wr).wr.rdma.remote_addr, (*wr).wr.rdma.rkey)
            }
            _ => return None,
        };
        let (wr_id, word, element) = ((*wr).wr_id, (*wr).imm_data, *(*wr).sg_list);
        Some(PlainRequest { wr_id, opcode, flags, word, address, key, element })
    }
}

/// # Safety
///
/// As for [`request_of`].
#[inline(never)]
unsafe fn post_any(poster: &mut Poster<'_>, qp: &Qp, wr: *const ibv_send_wr) -> Result<()> {
    // SAFETY: as the caller promises.
    let (request, parts) = unsafe { (request_of(wr, qp.service)?, (*wr).num_sge) };
    // The engine does not learn how many parts inline data had.
    within("num_sge", parts, 0..=qp.max_send_sge())?;
    poster.send(qp.number, request)
}

/// Posts each request of a list until one fails, which is stored in `refused`. `post` gives the next,
/// and `room` the room in the queue if the first request is not the only one.
///
/// # Safety
///
/// `refused` is null or can be written.
#[inline(always)]
unsafe fn post_each<W>(
    (call, owner, queue): (Call, Owner, Address),
    mut next: *mut W,
    refused: *mut *mut W,
    room: impl FnOnce(&mut Poster<'_>, *mut W) -> Option<Result<Room>>,
    mut post: impl FnMut(&mut Poster<'_>, *mut W) -> Result<*mut W>,
) -> c_int {
    let status = data_status(Verb { name: call.name(), object: Some(queue) }, || {
        owner.node()?.post(call, queue, |poster| {
            if next.is_null() {
                return Ok(());
            }
            let (room, mut posted) = (room(poster, next).transpose()?, 0);
            loop {
                (next, posted) = (post(poster, next)?, posted + 1);
                let Some(room) = room.filter(|_| !next.is_null()) else { return Ok(()) };
                room.check(posted)?;
            }
        })
    });
    if status != 0 && !refused.is_null() {
        // SAFETY: as the caller promises.
        unsafe { refused.write(next) };
    }
    status
}

/// Gives the call's status, unless `post` has posted nothing and left the request to [`post_each`].
///
/// # Safety
///
/// `refused` is null or can be written.
#[inline(always)]
unsafe fn post_alone<W>(
    owner: Owner,
    request: *mut W,
    refused: *mut *mut W,
    post: impl FnOnce(&Node) -> bool,
) -> Option<c_int> {
    match caught(|| Ok(owner.node().is_ok_and(post))) {
        Ok(is_posted) => is_posted.then_some(0),
        Err(panic) => {
            if !refused.is_null() {
                // SAFETY: as the caller promises.
                unsafe { refused.write(request) };
            }
            Some(panic.errno().0)
        }
    }
}

#[entry_point]
pub(super) unsafe extern "C" fn post_send(
    qp: &Qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    softcm_os::guest::order_at(qp);
    // SAFETY: these are the program's arguments.
    unsafe {
        if !first.is_null()
            && (*first).next.is_null()
            && let Some(status) =
                post_alone(qp.owner, first, refused, |node| try_send(node, qp, first))
        {
            return status;
        }
        post_send_list(qp, first, refused)
    }
}

/// # Safety
///
/// As for [`request_of`].
#[inline(never)]
unsafe fn try_send(node: &Node, qp: &Qp, wr: *const ibv_send_wr) -> bool {
    // SAFETY: as the caller promises.
    let Some(request) = (unsafe { plain(wr, qp.service) }) else { return false };
    node.try_post_alone(
        #[inline(always)]
        |engine| engine.post_plain(qp.number, request),
    )
}

/// # Safety
///
/// `first` starts a list of send requests, and `refused` is null or can be written.
#[inline(never)]
unsafe fn post_send_list(
    qp: &Qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let room = |poster: &mut Poster<'_>, wr: *mut ibv_send_wr| {
            (!(*wr).next.is_null()).then(|| poster.room(|engine| engine.send_room(qp.number)))
        };
        post_each(
            (Call::PostSend, qp.owner, Address::of(qp)),
            first,
            refused,
            room,
            |poster, wr| {
                match plain(wr, qp.service) {
                    Some(request) => poster.send_plain(qp.number, request)?,
                    None => post_any(poster, qp, wr)?,
                }
                Ok((*wr).next)
            },
        )
    }
}

/// # Safety
///
/// `first` starts a list of receive requests, and `refused` is null or can be written.
#[inline(always)]
pub(super) unsafe fn post_receives(
    (call, owner, address): (Call, Owner, Address),
    queue: impl Into<ReceiveTarget> + Copy,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        if !first.is_null()
            && (*first).next.is_null()
            && (*first).num_sge == 1
            && let (wr_id, list) = ((*first).wr_id, [*(*first).sg_list])
            && let Some(status) = post_alone(
                owner,
                first,
                refused,
                #[inline(always)]
                |node| {
                    node.try_post_alone(
                        #[inline(always)]
                        |engine| engine.post_recv(queue.into(), wr_id, &list, None),
                    )
                },
            )
        {
            return status;
        }
        post_receive_list((call, owner, address), queue.into(), first, refused)
    }
}

/// # Safety
///
/// As for [`post_receives`].
#[inline(never)]
unsafe fn post_receive_list(
    call: (Call, Owner, Address),
    queue: ReceiveTarget,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let room = |poster: &mut Poster<'_>, wr: *mut ibv_recv_wr| {
            (!(*wr).next.is_null()).then(|| poster.room(|engine| engine.receive_room(queue)))
        };
        post_each(call, first, refused, room, |poster, wr| {
            poster.receive(queue, (*wr).wr_id, list_of((*wr).sg_list, (*wr).num_sge as usize)?)?;
            Ok((*wr).next)
        })
    }
}

#[entry_point]
pub(super) unsafe extern "C" fn post_recv(
    qp: &Qp,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: these are the program's arguments.
    unsafe { post_receives((Call::PostRecv, qp.owner, Address::of(qp)), qp.number, first, refused) }
}

/// Binds a type 1 window, whose next key the library chooses.
#[entry_point]
pub(super) unsafe extern "C" fn bind_mw(qp: &Qp, mw: &Mw, bind: &ibv_mw_bind) -> c_int {
    // SAFETY: the program does not use a window while it binds it, and names a region or none.
    data_status(Verb::on("ibv_bind_mw", qp), || unsafe {
        require(mw.kind == MwType::One, Error::WrongWindow)?;
        let key = &mut (*mw.head.as_ptr()).rkey;
        let new_key = *key & !0xff | key.wrapping_add(1) & 0xff;
        let request = SendRequest {
            wr_id: bind.wr_id,
            opcode: WrOpcode::BindMw,
            flags: SendFlags::from_bits_truncate(bind.send_flags),
            word: 0,
            target: Target::Window(mw.binding(new_key, &bind.bind_info)),
            data: registered(&[]),
        };
        qp.owner.node()?.with_engine(|engine| {
            engine.set_call_site(CallSite::default());
            engine.post_send(qp.number, request)
        })?;
        *key = new_key;
        Ok(())
    })
}
