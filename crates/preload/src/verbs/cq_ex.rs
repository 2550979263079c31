//! The extended interface to completion queues, which shows one completion at a time.

use super::context::ContextPtr;
use super::cq::Cq;
use super::slot;
use super::tracking;
use crate::boundary::{Error, require};
use softcm_abi::{CqFlags, CqInitMask, WcFields, ibv_cq_ex, ibv_cq_init_attr_ex};
use softcm_entry_point::entry_point;
use std::ffi::c_int;

macro_rules! reader {
    ($field:ident as $type:ty) => {{
        unsafe extern "C" fn read(cq: &Cq) -> $type {
            // SAFETY: the program reads only between the start and the end of a poll.
            unsafe { cq.current.with(|completion| completion.$field.into()) }
        }
        slot!(read(_))
    }};
}

#[entry_point]
pub(super) unsafe extern "C" fn create_cq_ex(
    context: ContextPtr,
    wanted: *const ibv_cq_init_attr_ex,
) -> *mut Cq {
    tracking::make(context, || {
        // SAFETY: the last fields are read only if the mask says that the program has them.
        let (sizes, cq_context, channel) = unsafe {
            let mask = CqInitMask::from_bits((*wanted).comp_mask)
                .ok_or(Error::Unsupported("a bit of comp_mask"))?;
            require(
                mask.is_empty() || CqFlags::from_bits((*wanted).flags).is_some(),
                Error::Unsupported("a bit of flags"),
            )?;
            require(
                (*wanted).wc_flags & !u64::from(WcFields::all().bits()) == 0,
                Error::Unsupported("a bit of wc_flags"),
            )?;
            (
                ((*wanted).cqe, (*wanted).comp_vector),
                (*wanted).cq_context,
                (*wanted).channel.cast::<super::events::CompChannel>().as_ref(),
            )
        };
        let extension = ibv_cq_ex {
            start_poll: slot!(start_poll(_, _)),
            next_poll: slot!(next_poll(_)),
            end_poll: slot!(end_poll(_)),
            read_opcode: reader!(opcode as u32),
            read_vendor_err: reader!(vendor_err as u32),
            read_byte_len: reader!(byte_len as u32),
            read_imm_data: reader!(imm_data as u32),
            read_qp_num: reader!(qp_num as u32),
            read_src_qp: reader!(src_qp as u32),
            read_wc_flags: reader!(wc_flags as u32),
            read_slid: reader!(slid as u32),
            read_sl: reader!(sl as u8),
            read_dlid_path_bits: reader!(dlid_path_bits as u8),
            ..ibv_cq_ex::default()
        };
        Cq::create(context, sizes, cq_context, channel, extension)
    })
}

/// On failure the poll has not begun.
#[entry_point]
unsafe extern "C" fn start_poll(cq: &Cq, comp_mask: Option<&u32>) -> c_int {
    if comp_mask.is_some_and(|mask| *mask != 0) {
        return libc::EINVAL;
    }
    cq.current.enter();
    // SAFETY: this thread has just entered.
    let status = unsafe { advance(cq) };
    if status != 0 {
        cq.current.leave();
    }
    status
}

#[entry_point]
unsafe extern "C" fn next_poll(cq: &Cq) -> c_int {
    // SAFETY: the program has started a poll.
    unsafe { advance(cq) }
}

/// # Safety
///
/// This thread has entered the CQ's poll.
#[inline(always)]
unsafe fn advance(cq: &Cq) -> c_int {
    // SAFETY: the program has started a poll, which gives this thread the head's fields too.
    let polled = cq.poll(1, |completion| unsafe {
        ((*cq.head.as_ptr()).status, (*cq.head.as_ptr()).wr_id) =
            (completion.status, completion.wr_id);
        cq.current.with(|current| *current = completion);
    });
    match polled {
        Ok(0) => libc::ENOENT,
        Ok(_) => 0,
        Err(error) => error.errno().0,
    }
}

unsafe extern "C" fn end_poll(cq: &Cq) {
    cq.current.leave();
}
