//! Reading the program's work requests.

use super::address::Ah;
use super::elements;
use super::memory::Mw;
use crate::boundary::{Error, Result};
use smallvec::SmallVec;
use softcm_abi::{QpType, SendFlags, WrOpcode, ibv_send_wr, ibv_sge};
use softcm_verbs::limits::{MAX_INLINE, MAX_SGE};
use softcm_verbs::{PlainRequest, Qpn, SendData, SendRequest, Target, within};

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
pub(super) unsafe fn plain(wr: *const ibv_send_wr, service: QpType) -> Option<PlainRequest> {
    // SAFETY: as the caller promises.
    unsafe { of_one_piece(wr, service, false) }
}

/// As [`plain`], for a piece that is to be sent inline.
///
/// # Safety
///
/// As for [`request_of`].
#[inline(always)]
pub(super) unsafe fn plain_inline(wr: *const ibv_send_wr, service: QpType) -> Option<SendRequest> {
    // SAFETY: as the caller promises.
    unsafe {
        let plain = of_one_piece(wr, service, true)?;
        let length = plain.element.length as usize;
        within("the inline length", length, 0..=MAX_INLINE).ok()?;
        let bytes = elements(plain.element.addr as *const u8, length);
        Some(SendRequest { data: SendData::Inline(SmallVec::from_slice(bytes)), ..plain.into() })
    }
}

/// # Safety
///
/// As for [`request_of`].
#[inline(always)]
unsafe fn of_one_piece(
    wr: *const ibv_send_wr,
    service: QpType,
    is_inline: bool,
) -> Option<PlainRequest> {
    // SAFETY: as the caller promises.
    unsafe {
        let opcode = WrOpcode::from_raw((*wr).opcode)?;
        let flags = SendFlags::from_bits_truncate((*wr).send_flags);
        if (*wr).num_sge != 1
            || flags.contains(SendFlags::INLINE) != is_inline
            || service == QpType::UD
        {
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
