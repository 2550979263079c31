//! The ways of allocating and registering memory that recent releases added.

use super::context::Pd;
use super::hand_over;
use super::memory::{Mr, register};
use super::tracking;
use crate::boundary::{Errno, Error, Result, flag, pointer, require};
use rustix::mm::{MapFlags, ProtFlags};
use softcm_abi::Span;
use softcm_entry_point::entry_point;
use std::ffi::{c_int, c_uint, c_void};

/// `struct ibv_buf`, which programs do not look into.
struct Buffer {
    pd: *const Pd,
    start: *mut c_void,
    size: usize,
}

impl Buffer {
    fn require_holds(&self, pd: &Pd, address: *mut c_void, length: usize) -> Result<()> {
        let offset = address.addr().wrapping_sub(self.start.addr());
        let fits = offset <= self.size && length <= self.size - offset;
        require(fits && std::ptr::eq(self.pd, pd), Error::BadArgument("the range or its PD"))
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_alloc_buf(pd: &Pd, size: usize, handle: &mut *mut Buffer) -> *mut c_void {
    pointer("ibv_alloc_buf", || {
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let start = unsafe {
            rustix::mm::mmap_anonymous(std::ptr::null_mut(), size, rights, MapFlags::PRIVATE)
        }?;
        *handle = hand_over(Buffer { pd, start, size });
        Ok(start)
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_free_buf(buffer: Option<Box<Buffer>>) {
    if let Some(buffer) = buffer {
        // SAFETY: the mapping is the buffer's, and the program has finished with it.
        let _ = unsafe { rustix::mm::munmap(buffer.start, buffer.size) };
    }
}

/// Ours are ordinary memory.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_export_buf_dmabuf_fd(_buffer: &Buffer) -> c_int {
    flag("ibv_export_buf_dmabuf_fd", || Err(Error::Host(Errno(libc::ENODATA))))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: &Pd,
    buffer: Option<&Buffer>,
    address: *mut c_void,
    length: usize,
    access: c_uint,
) -> *mut Mr {
    tracking::make(pd.context, || {
        buffer.ok_or(Error::BadArgument("buf"))?.require_holds(pd, address, length)?;
        // SAFETY: the program is registering the range.
        register(pd, unsafe { Span::new(address as u64, length as u64) }, address as u64, access)
    })
}

/// `struct ibv_mr_init_attr`. A member counts only if its bit is in `comp_mask`.
#[repr(C)]
struct RegionWish {
    length: usize,
    access: c_uint,
    comp_mask: u64,
    iova: u64,
    address: *mut c_void,
    _fd: c_int,
    _fd_offset: u64,
    _dma_handle: *mut c_void,
    buffer: *const Buffer,
}

const HAS_IOVA: u64 = 1 << 0;
const HAS_ADDRESS: u64 = 1 << 1;
const HAS_BUFFER: u64 = 1 << 5;

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_reg_mr_ex(pd: &Pd, wish: *const RegionWish) -> *mut Mr {
    // SAFETY: a member is read only if the mask says that the program has set it.
    tracking::make(pd.context, || unsafe {
        let mask = (*wish).comp_mask;
        require(
            mask & !(HAS_IOVA | HAS_ADDRESS | HAS_BUFFER) == 0,
            Error::Unsupported("a bit of comp_mask"),
        )?;
        require(mask & HAS_ADDRESS != 0, Error::BadArgument("addr"))?;
        let (address, length) = ((*wish).address, (*wish).length);
        if mask & HAS_BUFFER != 0 {
            (*wish)
                .buffer
                .as_ref()
                .ok_or(Error::BadArgument("buf"))?
                .require_holds(pd, address, length)?;
        }
        let iova = if mask & HAS_IOVA != 0 { (*wish).iova } else { address as u64 };
        register(pd, Span::new(address as u64, length as u64), iova, (*wish).access)
    })
}
