use std::cell::Cell;

use softcm_cm_core::host::{ClaimId, PortClaim};
use softcm_cm_core::{DeviceId, Errno, Result};
use softcm_shm::ports::{PortTable, Shape, Surroundings};
use softcm_sync::atomic::AtomicU64;
use softcm_sync::atomic::Ordering::Relaxed;

use crate::{Atomics, zeroed};

const SHAPE: Shape = Shape { chains: 3, entries: 6 };
const PORT: u16 = 7000;
/// Flags of a claim.
const REUSE: u64 = 1;
const HAS_DEVICE: u64 = 1 << 5;

struct Fabric {
    words: Atomics,
    dead: Cell<u32>,
    is_plugged: Cell<bool>,
    /// How many entries can have storage.
    room: Cell<usize>,
}

impl Surroundings for Fabric {
    fn is_alive(&self, process: u32) -> bool {
        process != self.dead.get()
    }

    fn is_plugged(&self, _device: DeviceId) -> bool {
        self.is_plugged.get()
    }

    fn make_room(&self, index: usize) -> bool {
        index < self.room.get()
    }
}

/// For an IPv4 address, or the wildcard 0.
fn claim(port: u16, address: u64, flags: u64) -> PortClaim {
    PortClaim::from_words([u64::from(port) << 16 | 4 << 48 | flags << 56, 0, address, 0, 0, 0])
}

impl Fabric {
    fn new() -> Self {
        let words = zeroed(SHAPE.entry_word(SHAPE.entries));
        Self { words, dead: 0.into(), is_plugged: true.into(), room: usize::MAX.into() }
    }

    fn ports(&self) -> PortTable<'_, [AtomicU64], Self> {
        PortTable { words: &self.words, shape: SHAPE, surroundings: self }
    }

    fn bind(&self, owner: u32, port: u16, address: u64, flags: u64) -> Result<ClaimId> {
        self.ports().claim_port(owner, &claim(port, address, flags), None)
    }

    fn owner_of(&self, port: u16) -> Option<u32> {
        self.ports().best_claimant(port, |held| (held.port() == port).then_some(held.address()))
    }
}

#[test]
fn every_entry_can_hold_a_claim_and_is_used_again() {
    let fabric = Fabric::new();
    let ports = PORT..PORT + SHAPE.entries as u16;
    for _ in 0..3 {
        let bind = |port| fabric.bind(u32::MAX - u32::from(port), port, 1, 0).unwrap();
        let held: Vec<_> = ports.clone().map(bind).collect();
        assert_eq!(fabric.bind(1, 1, 1, 0), Err(Errno::ENOMEM));
        for (port, held) in ports.clone().zip(held) {
            assert_eq!(fabric.owner_of(port), Some(u32::MAX - u32::from(port)));
            fabric.ports().release_port(held);
            assert_eq!(fabric.owner_of(port), None);
        }
    }
}

#[test]
fn a_chain_has_its_head_and_version_where_the_layout_says() {
    assert_eq!([0, 1].map(|index| SHAPE.entry_word(index)), [14, 23]);
    for chain in 0..3 {
        let (fabric, port) = (Fabric::new(), 30 + chain as u16);
        let held = fabric.bind(1, port, 1, 0).unwrap();
        fabric.ports().replace_port(1, held, &claim(port, 2, 0)).unwrap();
        let is_written = |index: &usize| fabric.words[*index].load(Relaxed) != 0;
        assert!((2..14).filter(is_written).eq([8 + 2 * chain, 9 + 2 * chain]));
    }
}

#[test]
fn an_entry_needs_storage() {
    let fabric = Fabric::new();
    fabric.room.set(1);
    assert!(fabric.bind(1, PORT, 1, 0).is_ok());
    assert_eq!(fabric.bind(1, PORT, 2, 0), Err(Errno::ENOMEM));
}

#[test]
fn a_claim_is_void_once_its_owner_is_dead_or_its_device_unplugged() {
    let fabric = Fabric::new();
    fabric.bind(1, PORT, 1, HAS_DEVICE).unwrap();
    for _more_than_there_are_entries in 0..10 {
        assert_eq!(fabric.bind(2, PORT, 1, 0), Err(Errno::EADDRINUSE));
    }
    fabric.is_plugged.set(false);
    assert_eq!(fabric.owner_of(PORT), None);
    fabric.bind(2, PORT, 1, 0).unwrap();
    assert_eq!(fabric.owner_of(PORT), Some(2));
    fabric.dead.set(2);
    assert_eq!(fabric.owner_of(PORT), None);
    fabric.room.set(2);
    assert!(fabric.bind(3, PORT, 1, 0).is_ok(), "the dead owner's entry is free");
}

/// The wildcard and the address object with different errors.
#[test]
fn the_rival_that_was_bound_last_gives_the_error_wherever_it_lies() {
    for (addresses, errno) in [([0, 1], Errno::EADDRINUSE), ([1, 0], Errno::EADDRNOTAVAIL)] {
        for reuses_entries in [false, true] {
            let fabric = Fabric::new();
            if reuses_entries {
                let earlier = [5, 6].map(|address| fabric.bind(1, PORT, address, 0).unwrap());
                earlier.into_iter().for_each(|held| fabric.ports().release_port(held));
            }
            for address in addresses {
                fabric.bind(1, PORT, address, REUSE).unwrap();
            }
            fabric.bind(1, PORT + SHAPE.chains as u16, 1, 0).unwrap();
            assert_eq!(fabric.bind(2, PORT, 1, 0), Err(errno));
        }
    }
}

#[test]
fn a_claim_is_replaced_unless_the_new_one_conflicts_with_another() {
    let fabric = Fabric::new();
    let [held, _] = [1, 2].map(|owner| fabric.bind(owner, PORT, owner.into(), 0).unwrap());
    assert_eq!(fabric.ports().replace_port(1, held, &claim(PORT, 2, 0)), Err(Errno::EADDRINUSE));
    assert_eq!(fabric.owner_of(PORT), Some(2));
    assert_eq!(fabric.ports().replace_port(1, held, &claim(PORT, 3, 0)), Ok(()));
    assert_eq!(fabric.owner_of(PORT), Some(1));
    fabric.ports().release_port(held);
    assert_eq!(fabric.owner_of(PORT), Some(2));
    for unknown in [0, SHAPE.entries as u64 + 1] {
        let replaced = fabric.ports().replace_port(1, ClaimId(unknown), &claim(PORT, 3, 0));
        assert_eq!(replaced, Err(Errno::EINVAL));
    }
}
