//! Recognises a stack that has been seen before, far faster than unwinding it again.
//!
//! The first time, the unwinder shows where each return address lies. Later, a thread with the same
//! stack pointer has the same callers if those places still hold those addresses.

use crate::fork;
use crate::stack::{DEPTH, walk};
use rustc_hash::FxHashMap;

/// Bounds the memory that a deeply recursive program can make this take.
const MAX_STACKS: usize = 1 << 16;
const MAX_LAYOUTS_PER_START: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(pub u32);

struct Layout {
    stack: StackId,
    /// The places that hold return addresses, innermost first, and those addresses.
    slots: Box<[(usize, u64)]>,
}

#[derive(Default)]
pub struct KnownStacks {
    stacks: Vec<Box<[u64]>>,
    ids: FxHashMap<Box<[u64]>, StackId>,
    /// By the stack pointer.
    layouts: FxHashMap<usize, Vec<Layout>>,
}

impl KnownStacks {
    /// The calling thread's stack. `None` once too many stacks are known.
    #[inline(never)]
    pub fn here(&mut self) -> Option<StackId> {
        let anchor = 0u8;
        let start = std::hint::black_box(&raw const anchor).addr();
        // SAFETY: each slot is read only if those within it hold the same callers as before, whose
        // frames then reach that far.
        let holds = |&(place, address): &(usize, u64)| unsafe {
            std::ptr::with_exposed_provenance::<u64>(place).read_volatile() == address
        };
        let mut known = self.layouts.get(&start).into_iter().flatten();
        match known.find(|layout| layout.slots.iter().all(holds)) {
            Some(layout) => Some(layout.stack),
            None => self.learn(start),
        }
    }

    #[cold]
    fn learn(&mut self, start: usize) -> Option<StackId> {
        let (mut addresses, mut slots) = (Vec::new(), Vec::new());
        let mut is_same_stack = true;
        // An older unwinder takes the loader's lock, which a child must not inherit.
        fork::excluded(|| {
            walk(&mut |frame| {
                is_same_stack &= !frame.was_interrupted;
                if frame.stack_pointer > start || !is_same_stack {
                    addresses.push(frame.address + u64::from(frame.was_interrupted));
                }
                if frame.stack_pointer > start && is_same_stack {
                    slots.push((frame.stack_pointer - size_of::<u64>(), frame.address));
                }
                addresses.len() < DEPTH
            })
        });
        let stack = self.intern(addresses.into())?;
        // Elsewhere a return address has no fixed place, so each stack is unwound.
        if !cfg!(target_arch = "x86_64") {
            return Some(stack);
        }
        if self.layouts.len() >= MAX_STACKS {
            self.layouts.clear();
        }
        let layouts = self.layouts.entry(start).or_default();
        layouts.truncate(MAX_LAYOUTS_PER_START - 1);
        layouts.insert(0, Layout { stack, slots: slots.into() });
        Some(stack)
    }

    fn intern(&mut self, addresses: Box<[u64]>) -> Option<StackId> {
        if !self.ids.contains_key(&addresses) && self.stacks.len() < MAX_STACKS {
            self.ids.insert(addresses.clone(), StackId(self.stacks.len() as u32));
            self.stacks.push(addresses.clone());
        }
        self.ids.get(&addresses).copied()
    }

    /// Return addresses, innermost first.
    pub fn addresses(&self, stack: StackId) -> &[u64] {
        &self.stacks[stack.0 as usize]
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn callers_at_the_same_depth_are_told_apart() {
    #[inline(never)]
    fn inner(known: &mut KnownStacks) -> StackId {
        std::hint::black_box(known.here().unwrap())
    }
    let mut known = KnownStacks::default();
    let rounds: Vec<_> = (0..3).map(|_| [inner(&mut known), inner(&mut known)]).collect();
    assert_ne!(rounds[0][0], rounds[0][1]);
    assert_eq!(rounds, [rounds[0]; 3]);
    assert_eq!(known.layouts.values().map(Vec::len).sum::<usize>(), 2, "each was unwound once");
}
