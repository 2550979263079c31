//! What a device says about itself and its port.

use super::context::ContextPtr;
use crate::boundary::{Errno, Error, Report, Result, flag, require, status, uncancellable};
use softcm_abi::{
    DEFAULT_PKEY, GidType, PORT, ibv_device_attr, ibv_device_attr_ex, ibv_gid, ibv_gid_entry,
    ibv_port_attr,
};
use softcm_entry_point::entry_point;
use softcm_node::Node;
use softcm_verbs::limits::GID_TABLE_LEN;
use softcm_verbs::{Port, within};
use std::ffi::c_int;
use std::mem::offset_of;

const NO_ENTRY: Error = Error::Host(Errno(libc::ENODATA));
/// How `ibv_query_gid_type` numbers RoCEv2.
const SYSFS_ROCE_V2: u32 = 1;

/// Fills a structure of another release's size.
///
/// # Safety
///
/// `to` has room for `size` bytes.
unsafe fn fill<T>(to: *mut T, size: usize, value: &T) {
    let known = size.min(size_of::<T>());
    // SAFETY: as the caller promises.
    unsafe {
        to.cast::<u8>().copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), known);
        to.cast::<u8>().add(known).write_bytes(0, size - known);
    }
}

fn port_of(context: ContextPtr, port: u32) -> Result<&'static Node> {
    let (node, _) = context.live()?;
    within("port_num", port, PORT.into()..=PORT.into()).map(|_| node)
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_device(
    context: ContextPtr,
    attributes: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the extended attributes start with these.
    unsafe { query_device_ex(context, None, attributes.cast(), size_of::<ibv_device_attr>()) }
}

#[entry_point]
pub(super) unsafe extern "C" fn query_device_ex(
    context: ContextPtr,
    comp_mask: Option<&u32>,
    attributes: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    status("ibv_query_device", || {
        let (node, _) = context.live()?;
        require(
            comp_mask.is_none_or(|mask| *mask == 0) && size >= size_of::<ibv_device_attr>(),
            Error::BadArgument("comp_mask or the structure's size"),
        )?;
        // SAFETY: the program says how much room there is.
        unsafe { fill(attributes, size, &node.card().attributes(context.device.guid)) };
        Ok(())
    })
}

/// Programs that call this symbol may have the structure's oldest form.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_port(
    context: ContextPtr,
    port: u8,
    attributes: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: every form has room for these fields.
    unsafe { query_port(context, port, attributes, offset_of!(ibv_port_attr, port_cap_flags2)) }
}

#[entry_point]
pub(super) unsafe extern "C" fn query_port(
    context: ContextPtr,
    port: u8,
    attributes: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    status("ibv_query_port", || {
        let node = port_of(context, port.into())?;
        let port = node.port_of_plug(context.device.plug);
        let violations = node.port_counter(softcm_verbs::PortCounter::QkeyViolations);
        let qkey_viol_cntr = violations.try_into().unwrap_or(u32::MAX);
        let known = ibv_port_attr { qkey_viol_cntr, ..port.attributes(node.card()) };
        // SAFETY: the program says how much room there is.
        unsafe { fill(attributes, size, &known) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_port_speed(
    context: ContextPtr,
    port: u32,
    speed: &mut u64,
) -> c_int {
    status("ibv_query_port_speed", || {
        port_of(context, port).map(|_| *speed = Port::SPEED_IN_100_MBPS)
    })
}

fn gid_entry(context: ContextPtr, port_num: u32, gid_index: u32) -> Result<Option<ibv_gid_entry>> {
    let node = port_of(context, port_num)?;
    within("the GID index", gid_index, 0..=GID_TABLE_LEN - 1)?;
    Ok(node.gid(context.device.guid, gid_index).map(|entry| ibv_gid_entry {
        gid: ibv_gid(entry.gid.octets()),
        gid_index,
        port_num,
        gid_type: GidType::RoceV2 as u32,
        ndev_ifindex: entry.interface,
    }))
}

/// An empty entry reads as zero.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_gid(
    context: ContextPtr,
    port: u8,
    index: c_int,
    gid: &mut [u8; 16],
) -> c_int {
    flag("ibv_query_gid", || {
        gid_entry(context, port.into(), index as u32)
            .map(|entry| *gid = entry.unwrap_or_default().gid.0)
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_gid_type(
    context: ContextPtr,
    port: u8,
    index: u32,
    kind: &mut u32,
) -> c_int {
    flag("ibv_query_gid_type", || {
        gid_entry(context, port.into(), index)
            .map(|entry| *kind = entry.map_or(0, |_| SYSFS_ROCE_V2))
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: ContextPtr,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    flags: u32,
    size: usize,
) -> c_int {
    status("ibv_query_gid_ex", || {
        require(
            flags == 0 && size >= size_of::<ibv_gid_entry>(),
            Error::BadArgument("flags or the structure's size"),
        )?;
        let found = gid_entry(context, port, index)?.ok_or(NO_ENTRY)?;
        // SAFETY: the program says how much room there is.
        unsafe { fill(entry, size, &found) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn _ibv_query_gid_table(
    context: ContextPtr,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    uncancellable(|| {
        require(
            flags == 0 && size >= size_of::<ibv_gid_entry>(),
            Error::BadArgument("flags or the structure's size"),
        )?;
        let mut count = 0;
        for index in 0..GID_TABLE_LEN {
            if let Some(found) = gid_entry(context, PORT.into(), index)? {
                require(count < room, Error::BadArgument("max_entries"))?;
                // SAFETY: the program says how many entries of this size there is room for.
                unsafe { fill(entries.byte_add(count * size), size, &found) };
                count += 1;
            }
        }
        Ok(count as isize)
    })
    .or_else_report(|errno| -errno as isize)
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_pkey(
    context: ContextPtr,
    port: u8,
    index: c_int,
    pkey: &mut u16,
) -> c_int {
    flag("ibv_query_pkey", || {
        port_of(context, port.into())?;
        require(index == 0, Error::Host(Errno(libc::ENOENT))).map(|()| *pkey = DEFAULT_PKEY.to_be())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_get_pkey_index(context: ContextPtr, port: u8, pkey: u16) -> c_int {
    flag("ibv_get_pkey_index", || {
        port_of(context, port.into())
            .and(require(pkey == DEFAULT_PKEY.to_be(), Error::Host(Errno(libc::ENOENT))))
    })
}
