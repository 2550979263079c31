//! Posting lists of work requests.

use super::memory::Mw;
use super::qp::Qp;
use super::work_request::{list_of, plain, plain_inline, registered, request_of};
use crate::boundary::{Error, Result, caught, data_status, require};
use crate::process::Owner;
use softcm_abi::{MwType, SendFlags, WrOpcode, ibv_mw_bind, ibv_recv_wr, ibv_send_wr};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Verb};
use softcm_node::{Node, Poster};
use softcm_verbs::{CallSite, ReceiveTarget, Room, SendRequest, Target, within};
use std::ffi::c_int;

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
    let Some(request) = (unsafe { plain(wr, qp.service) }) else {
        // SAFETY: as the caller promises.
        return unsafe { try_send_inline(node, qp, wr) };
    };
    node.try_post_alone(
        #[inline(always)]
        |engine| engine.post_plain(qp.number, request),
    )
}

/// # Safety
///
/// As for [`request_of`].
#[inline(never)]
unsafe fn try_send_inline(node: &Node, qp: &Qp, wr: *const ibv_send_wr) -> bool {
    // SAFETY: as the caller promises.
    let Some(request) = (unsafe { plain_inline(wr, qp.service) }) else { return false };
    // The engine does not learn how many parts inline data had.
    qp.max_send_sge() > 0
        && node.try_post_alone(
            #[inline(always)]
            |engine| engine.post_send(qp.number, request),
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
