//! The list of devices.

use crate::boundary::{Errno, Error, pointer};
use crate::device::Device;
use crate::process;
use softcm_abi::ForkStatus;
use softcm_entry_point::entry_point;
use softcm_fabric::DeviceEntry;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_get_device_list(count: Option<&mut c_int>) -> *mut *const Device {
    let mut listed = 0;
    let list = pointer("ibv_get_device_list", || {
        let mut entries = process::node()?.devices();
        entries.retain(|_| process::privileges::has_device_files());
        let mut known = process::devices();
        let find = |entry: &DeviceEntry| {
            let plug = entry.plug?;
            let old = known.iter().find(|device| device.plug == plug).cloned();
            Some(old.unwrap_or_else(|| Arc::new(Device::new(plug, entry))))
        };
        *known = entries.iter().filter_map(find).collect();
        // SAFETY: `calloc` has no precondition.
        let list =
            unsafe { libc::calloc(known.len() + 1, size_of::<usize>()) }.cast::<*const Device>();
        if list.is_null() {
            return Err(Error::Host(Errno(libc::ENOMEM)));
        }
        for (index, device) in known.iter().enumerate() {
            // SAFETY: the list has room for each device and a null.
            unsafe { list.add(index).write(Arc::into_raw(device.clone())) };
        }
        listed = known.len() as c_int;
        Ok(list)
    });
    if let Some(count) = count {
        *count = listed;
    }
    list
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_free_device_list(list: *mut *const Device) {
    // SAFETY: the list came from `ibv_get_device_list`, and holds a count on each device.
    unsafe {
        let mut next = list;
        while !next.is_null() && !(*next).is_null() {
            Arc::decrement_strong_count(*next);
            next = next.add(1);
        }
        libc::free(list.cast());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_name(device: Option<&Device>) -> *const c_char {
    device.map_or(std::ptr::null(), |device| device.head.name.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_guid(device: &Device) -> u64 {
    device.guid.to_be()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_device_index(device: &Device) -> c_int {
    device.plug.0 as c_int
}

// Nothing is pinned, so `fork` needs no preparation.

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> u32 {
    ForkStatus::Unneeded as u32
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dontfork_range(_start: *mut c_void, _length: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dofork_range(_start: *mut c_void, _length: usize) -> c_int {
    0
}
