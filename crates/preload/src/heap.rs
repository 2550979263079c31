//! Keeps a failed allocation from aborting the program.
//!
//! When `malloc` fails, a reserve lets the call in progress finish, and lets objects be destroyed.
//! Calls that make objects ask [`has_room`] first, and fail with ENOMEM while memory is short.

use softcm_os::own_memory::OwnMemory;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Its pages cost nothing until they are used.
const RESERVE: usize = 16 << 20;
/// One table that doubles must not take it all.
const LARGEST_BLOCK: usize = RESERVE / 4;
const ALIGNMENT: usize = 128;
/// If `malloc` can give this much, the shortage is over.
const PLENTY: Layout = Layout::new::<[u8; 64 << 10]>();

/// A block's size is a power of two. A free one holds the offset of the next of its size.
struct Blocks {
    used: usize,
    free: [Option<usize>; LARGEST_BLOCK.ilog2() as usize + 1],
}

/// Null until the reserve is mapped.
static BYTES: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static BLOCKS: Mutex<Blocks> =
    Mutex::new(Blocks { used: 0, free: [None; LARGEST_BLOCK.ilog2() as usize + 1] });
static IS_SHORT: AtomicBool = AtomicBool::new(false);

fn blocks() -> MutexGuard<'static, Blocks> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn block_at(offset: usize) -> *mut u8 {
    BYTES.load(Relaxed).wrapping_add(offset)
}

/// Maps the reserve, when the library is loaded. Until then a failed allocation aborts.
pub(crate) fn set_reserve_aside() {
    if let Ok(memory) = OwnMemory::private(RESERVE) {
        BYTES.store(memory.leak().as_ptr().cast(), Relaxed);
    }
}

#[inline]
fn offset_of(block: *mut u8) -> Option<usize> {
    let start = NonNull::new(block_at(0))?.addr().get();
    Some(block.addr().wrapping_sub(start)).filter(|offset| *offset < RESERVE)
}

fn size_class(size: usize) -> usize {
    size.max(ALIGNMENT).next_power_of_two().ilog2() as usize
}

#[cold]
fn take_reserved(layout: Layout) -> *mut u8 {
    IS_SHORT.store(true, Relaxed);
    if block_at(0).is_null() || layout.size() > LARGEST_BLOCK || layout.align() > ALIGNMENT {
        return null_mut();
    }
    let (mut blocks, class) = (blocks(), size_class(layout.size()));
    if let Some(block) = blocks.free[class].map(block_at) {
        // SAFETY: `give_back` wrote the link.
        blocks.free[class] = unsafe { block.cast::<Option<usize>>().read() };
        return block;
    }
    let start = blocks.used;
    if start + (1 << class) > RESERVE {
        return null_mut();
    }
    blocks.used += 1 << class;
    block_at(start)
}

/// # Safety
///
/// The block came from [`take_reserved`] with this size, and its owner has finished with it.
#[cold]
unsafe fn give_back(offset: usize, size: usize) {
    let next = &mut blocks().free[size_class(size)];
    // SAFETY: the block is ours again, and is aligned and large enough.
    unsafe { block_at(offset).cast::<Option<usize>>().write(next.replace(offset)) };
}

/// False while the reserve is standing in for `malloc`.
#[inline]
pub(crate) fn has_room() -> bool {
    if !IS_SHORT.load(Relaxed) {
        return true;
    }
    // SAFETY: the layout is not empty, and the block is freed as it was allocated.
    unsafe {
        let block = std::hint::black_box(System.alloc(PLENTY));
        if !block.is_null() {
            System.dealloc(block, PLENTY);
            IS_SHORT.store(false, Relaxed);
        }
        !block.is_null()
    }
}

/// The C library's allocator, and then the reserve.
pub(crate) struct WithReserve;

// SAFETY: each block comes from `System` or from the reserve, and its address says which.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { take_reserved(layout) } else { block }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe {
            match offset_of(block) {
                Some(offset) => give_back(offset, layout.size()),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller promises. A failed `realloc` leaves the old block alone.
        unsafe {
            if offset_of(old).is_none() {
                let grown = System.realloc(old, layout, size);
                if !grown.is_null() {
                    return grown;
                }
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}

#[test]
fn reserved_blocks_are_apart_reused_and_bounded() {
    set_reserve_aside();
    let layout = |size| Layout::from_size_align(size, 8).unwrap();
    let [first, second] = [200, 200].map(|size| take_reserved(layout(size)));
    assert_eq!([first, second].map(offset_of), [Some(0), Some(256)]);
    // SAFETY: the blocks have this layout, and are not used afterwards.
    unsafe {
        first.write_bytes(7, 200);
        let moved = WithReserve.realloc(first, layout(200), 300);
        assert_eq!((offset_of(moved), moved.add(199).read()), (None, 7));
        WithReserve.dealloc(moved, layout(300));
        WithReserve.dealloc(second, layout(200));
    }
    assert_eq!([256, 129].map(|size| take_reserved(layout(size))), [second, first]);
    let largest = [(); 4].map(|()| take_reserved(layout(LARGEST_BLOCK)).is_null());
    assert_eq!(largest, [false, false, false, true]);
    assert!(has_room());
}
