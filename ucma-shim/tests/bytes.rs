//! The byte interface under bad pointers and random commands. The conformance probes cover the rest.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{Errno, PortSpace, QpType, Result};
use softcm_ucma_shim::{Caller, Channel, Ucma};

const CREATE_ID: u32 = 0;
const GET_EVENT: u32 = 12;
const JOIN_IP_MCAST: u32 = 16;
const WRITE_CM_EVENT: u32 = 24;

/// A process in which only address zero is bad.
struct Memory {
    written: Vec<u8>,
    channel: Channel,
}

impl Caller for Memory {
    fn copy_from(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        into.fill(1);
        if address == 0 { Err(Errno::EFAULT) } else { Ok(()) }
    }

    fn copy_to(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.written = bytes.to_vec();
        if address == 0 { Err(Errno::EFAULT) } else { Ok(()) }
    }

    fn channel(&mut self, _fd: i32) -> Result<Channel> {
        Ok(self.channel.clone())
    }
}

/// Gives the response.
fn run(channel: &Channel, command: u32, body: &[&[u8]], out_len: u16) -> Result<Vec<u8>> {
    let body = body.concat();
    let in_len = body.len() as u16;
    let bytes = [&command.to_ne_bytes()[..], &in_len.to_ne_bytes(), &out_len.to_ne_bytes(), &body];
    let mut memory = Memory { written: Vec::new(), channel: channel.clone() };
    assert_eq!(channel.write(&bytes.concat(), &mut memory)?, 8 + body.len());
    assert!(memory.written.len() <= usize::from(out_len).max(4));
    Ok(memory.written)
}

#[test]
fn a_bad_pointer_undoes_the_command() {
    let node = Simulator::new().add_node([10, 0, 0, 1]);
    let ucma = Ucma::new(node.cm().clone());
    let channel = ucma.open_channel(());
    let create = [&[0; 16][..], &0x111u16.to_ne_bytes(), &[0; 6]];
    assert_eq!(run(&channel, CREATE_ID, &create, 4), Err(Errno::EFAULT));
    assert_eq!(ucma.footprint(), 0);

    let id = channel.create_id(1, PortSpace::Udp, QpType::UD).unwrap();
    channel.bind(id, (node.address(), 0)).unwrap();
    let before = ucma.footprint();
    let join = [&[0; 16][..], &2u16.to_ne_bytes(), &[0, 0, 239, 1, 2, 3], &[0; 24]];
    assert_eq!(run(&channel, JOIN_IP_MCAST, &join, 4), Err(Errno::EFAULT));
    node.run_handlers();
    assert_eq!((ucma.footprint(), channel.queued()), (before, 0));
}

#[test]
fn a_written_event_comes_back() {
    let channel = Ucma::new(Simulator::new().add_node([10, 0, 0, 1]).cm().clone()).open_channel(());
    channel.create_id(42, PortSpace::Tcp, QpType::RC).unwrap();
    let (status, argument) = ((-5i32).to_ne_bytes(), 0x1122_3344_5566_7788u64.to_ne_bytes());
    let write = |kind: u32| {
        run(&channel, WRITE_CM_EVENT, &[&[0; 8], &kind.to_ne_bytes(), &status, &argument], 0)
    };
    assert_eq!(write(9), Err(Errno::EINVAL));
    write(18).unwrap();
    assert_eq!(run(&channel, GET_EVENT, &[&[0; 8]], 336), Err(Errno::EFAULT));
    let event = run(&channel, GET_EVENT, &[&[1; 8]], 324).unwrap();
    let head = [&42u64.to_ne_bytes()[..], &[0; 4], &18u32.to_ne_bytes(), &status, &argument];
    assert_eq!((&event[..28], event.len()), (&head.concat()[..], 324));
    channel.close();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Mostly zeros and small numbers, so that handles, families and sizes often make sense.
    #[test]
    fn no_command_panics_or_leaks(commands in prop::collection::vec((
        0u32..26,
        prop::collection::vec(
            prop_oneof![12 => Just(0u32), 4 => 0u32..4, 1 => Just(16), 1 => Just(0x106), 1 => any::<u32>()],
            0..80,
        ),
        prop_oneof![Just(400u16), 0u16..400],
    ), 1..40)) {
        let network = Simulator::new();
        let node = network.add_node([10, 0, 0, 1]);
        let ucma = Ucma::new(node.cm().clone());
        let channel = ucma.open_channel(());
        for space in [PortSpace::Tcp, PortSpace::Udp] {
            channel.create_id(1, space, QpType::RC).unwrap();
        }
        for (command, words, out_len) in commands {
            let body: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
            let _any_outcome = run(&channel, command, &[&body], out_len);
            network.settle();
        }
        channel.close();
        prop_assert_eq!(ucma.footprint() + node.footprint(), 0);
    }
}

#[test]
fn a_datagram_id_has_events_in_the_datagram_layout() {
    let node = Simulator::new().add_node([10, 0, 0, 1]);
    let channel = Ucma::new(node.cm().clone()).open_channel(());
    let id = channel.create_id(1, PortSpace::Udp, QpType::UD).unwrap();
    channel.bind(id, (node.address(), 0)).unwrap();
    channel.join(id, 2, ([239, 1, 2, 3], 0)).unwrap();
    node.run_handlers();
    let event = run(&channel, GET_EVENT, &[&1u64.to_ne_bytes()], 336).unwrap();
    assert_eq!(event[20..24], 0xff_ffffu32.to_ne_bytes(), "the QP number of every group");
}
