//! What a peer's process can reach, and Linux's part in a direct copy.

use std::net::Ipv6Addr;

use softcm_abi::{Mtu, QpType};
use softcm_shm::published::{SLOT_ADDRESS, SLOT_LENGTH, SLOT_WORDS, Shape, Table, Withdrawn};
use softcm_sync::Arc;
use softcm_sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use softcm_sync::atomic::{AtomicBool, fence};
use softcm_verbs::{Direction, Local, PathSummary, Psn, Qpn, Transfer};

use super::{Atomics, zeroed};
use crate::watching::{PlainMemory, Unseen};

pub(crate) const PEER_QP: Qpn = Qpn(5);
/// Where the two buffers lie.
pub(crate) const ADDRESSES: [u64; 2] = [0x1000, 0x2000];
pub(crate) const LENGTH: u32 = 8;

pub(crate) fn path() -> PathSummary {
    PathSummary::new(Ipv6Addr::LOCALHOST, Ipv6Addr::LOCALHOST, Mtu::B256)
}

/// Registered memory. Peers may touch it at once, but all before the program uses it again.
#[derive(Default)]
pub(crate) struct Buffer {
    memory: PlainMemory,
    is_reused: Unseen<bool>,
}

impl Buffer {
    pub(crate) fn touch(&self) {
        assert!(!self.is_reused.with(|it| *it), "a peer touched memory that was taken back");
        self.memory.read();
    }

    pub(crate) fn reuse(&self) {
        self.memory.write();
        self.is_reused.with(|it| *it = true);
    }
}

/// Which thread of the peer copies, and with which slot. Each is 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Copier {
    pub(crate) thread: usize,
    pub(crate) slot: usize,
}

pub(crate) struct Exposed {
    pub(crate) buffers: [Buffer; 2],
    pub(crate) table: Table<Atomics>,
    slots: Vec<Atomics>,
    /// Stands for what `/proc` says of each of the peer's threads.
    is_in_kernel: [AtomicBool; 2],
}

impl Exposed {
    pub(crate) fn new(slots: usize) -> Arc<Self> {
        let shape = Shape { keys: 2, qps: 1 };
        Arc::new(Self {
            buffers: Default::default(),
            table: Table::new(zeroed(shape.words()), shape),
            slots: (0..slots).map(|_| zeroed(SLOT_WORDS)).collect(),
            is_in_kernel: Default::default(),
        })
    }

    pub(crate) fn buffer_at(&self, address: u64) -> &Buffer {
        let place = ADDRESSES.iter().position(|own| *own == address);
        &self.buffers[place.unwrap_or_else(|| panic!("a peer touched address {address:#x}"))]
    }

    /// The peer's side of a write without the owner's help. Gives whether it reached the memory.
    pub(crate) fn write_from_peer(&self, copier: Copier, qp: Qpn, key: u32, address: u64) -> bool {
        let transfer = Transfer {
            direction: Direction::Write { first_psn: Psn::new(0) },
            service: QpType::RC,
            own_qp: PEER_QP,
            peer_qp: qp,
            path: path(),
            key,
            address,
            length: LENGTH,
            local: Local::Memory(&[]),
        };
        // No thread has the id 0.
        let (slot, thread) = (&self.slots[copier.slot], copier.thread as u32 + 1);
        self.table.transfer_part(slot, thread, &transfer, 0..LENGTH, || self.copy_in_kernel(copier))
    }

    /// `process_vm_writev`: the thread is seen to run before the kernel reads the `iovec`.
    fn copy_in_kernel(&self, Copier { thread, slot }: Copier) -> bool {
        self.is_in_kernel[thread].store(true, Release);
        fence(SeqCst);
        let address = self.slots[slot][SLOT_ADDRESS].load(Relaxed);
        let copies = self.slots[slot][SLOT_LENGTH].load(Relaxed) > 0;
        if copies {
            self.buffer_at(address).touch();
        }
        self.is_in_kernel[thread].store(false, Release);
        copies
    }

    pub(crate) fn take_back(&self, what: Withdrawn) {
        let may_be_copying = |thread: u32| self.is_in_kernel[thread as usize - 1].load(Acquire);
        self.table.take_back(what, &self.slots, may_be_copying);
    }
}
