//! Any commands, on two channels of each of two machines, never panic, hang or leak.
//!
//! A command starts as a well-formed one, so that sequences get deep, and is then damaged.

#![no_main]

use arbitrary::Arbitrary;
use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{Errno, Result};
use softcm_ucma_shim::{Caller, Channel, Ucma};
use std::time::Duration;

const MEMORY: usize = 512;
const BODY: usize = 296;
const PORT_SPACES: [u16; 4] = [0x106, 0x111, 0x13f, 0x002];
const QP_TYPES: [u8; 4] = [2, 4, 3, 0];

#[derive(Arbitrary, Debug)]
enum Step {
    Command { channel: u8, number: u8, id: u8, choice: u8, damage: [Option<(u16, u8)>; 3] },
    Raw { channel: u8, bytes: Vec<u8> },
    SetMemory { at: u8, bytes: [u8; 8] },
    Settle,
    LoseMessages,
    Advance { milliseconds: u16 },
    Unplug(bool),
    Plug(bool),
    FailOver(bool),
    Reopen { channel: u8 },
}

struct Program {
    memory: [u8; MEMORY],
    /// By descriptor. The even ones are on the first machine.
    channels: [Channel; 4],
}

impl Program {
    fn range(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        let rest = self.memory.get_mut(address as usize..);
        rest.and_then(|rest| rest.get_mut(..length)).ok_or(Errno::EFAULT)
    }

    fn write(&mut self, channel: u8, bytes: &[u8]) {
        let channel = self.channels[usize::from(channel % 4)].clone();
        if let Ok(written) = channel.write(bytes, self) {
            assert_eq!(written, bytes.len());
        }
    }
}

impl Caller for Program {
    fn copy_from(&mut self, address: u64, into: &mut [u8]) -> Result<()> {
        self.range(address, into.len()).map(|range| into.copy_from_slice(range))
    }

    fn copy_to(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.range(address, bytes.len()).map(|range| range.copy_from_slice(bytes))
    }

    fn channel(&mut self, fd: i32) -> Result<Channel> {
        self.channels.get(fd as usize).cloned().ok_or(Errno::ENOENT)
    }
}

/// A `sockaddr_in` for either machine, the wildcard or a multicast group.
fn address(choice: u8) -> Vec<u8> {
    let host = [[10, 0, 0, 1], [10, 0, 0, 2], [0; 4], [239, 0, 0, 1]][usize::from(choice % 4)];
    [&2u16.to_ne_bytes()[..], &[0, choice / 4 % 3 * 100], &host].concat()
}

/// Fields are placed as in `<rdma/rdma_user_cm.h>`. A response goes to address zero.
fn well_formed(number: u32, id: u32, choice: u8) -> Vec<u8> {
    let mut body = [0; BODY];
    let mut put = |at: usize, bytes: &[u8]| body[at..][..bytes.len()].copy_from_slice(bytes);
    let (id, small, size) = (id.to_ne_bytes(), u32::from(choice % 8).to_ne_bytes(), [16, 0]);
    let (kind, address, uid) = (usize::from(choice % 4), address(choice), [1]);
    let fields: &[(usize, &[u8])] = match number {
        0 => &[(0, &uid), (16, &PORT_SPACES[kind].to_ne_bytes()), (18, &[QP_TYPES[kind]])],
        1 | 5 | 11 | 17 | 18 | 19 => &[(8, &id), (12, &small)],
        2 => &[(8, &address), (36, &id)],
        3 => &[(28, &address), (56, &id)],
        6 => &[(0, &[choice]), (271, &[1]), (272, &id)],
        8 => &[(0, &uid), (8, &[choice]), (279, &[choice % 4]), (280, &id)],
        14 => &[(8, &id), (12, &[choice / 64]), (16, &[choice % 4]), (20, &[choice / 4 % 8])],
        16 => &[(16, &address), (44, &id)],
        20 => &[(0, &id), (4, &size), (8, &address)],
        21 => &[(0, &id), (10, &size), (144, &address)],
        22 => &[(16, &id), (20, &size), (24, &address)],
        12 => &[],
        _ => &[(0, &id), (4, &small)],
    };
    fields.iter().for_each(|(at, bytes)| put(*at, bytes));
    let lengths = [BODY as u16, MEMORY as u16].map(u16::to_ne_bytes);
    [&number.to_ne_bytes()[..], lengths.as_flattened(), &body].concat()
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let simulator = Simulator::new();
    let nodes = [1, 2].map(|host| simulator.add_node([10, 0, 0, host]));
    let ucmas = nodes.each_ref().map(|node| Ucma::new(node.cm().clone()));
    let open = |fd: usize| ucmas[fd % 2].open_channel(());
    let mut program = Program { memory: [0; MEMORY], channels: std::array::from_fn(open) };

    for step in steps {
        match step {
            Step::Command { channel, number, id, choice, damage } => {
                let mut bytes = well_formed((number % 26).into(), (id % 4).into(), choice);
                for (at, byte) in damage.into_iter().flatten() {
                    bytes[usize::from(at) % (8 + BODY)] = byte;
                }
                program.write(channel, &bytes);
                nodes[usize::from(channel % 2)].run_handlers();
            }
            Step::Raw { channel, bytes } => program.write(channel, &bytes),
            Step::SetMemory { at, bytes } => {
                program.memory[at.into()..][..8].copy_from_slice(&bytes);
            }
            Step::Settle => simulator.settle(),
            Step::LoseMessages => drop(simulator.intercept()),
            Step::Advance { milliseconds } => {
                simulator.advance(Duration::from_millis(milliseconds.into()));
            }
            Step::Unplug(node) => nodes[usize::from(node)].unplug(),
            Step::Plug(node) => nodes[usize::from(node)].plug(),
            Step::FailOver(node) => nodes[usize::from(node)].fail_over(),
            Step::Reopen { channel } => {
                let fd = usize::from(channel % 4);
                std::mem::replace(&mut program.channels[fd], open(fd)).close();
            }
        }
    }

    program.channels.iter().for_each(Channel::close);
    simulator.run();
    assert_eq!(ucmas.each_ref().map(Ucma::footprint), [0; 2]);
    assert_eq!(nodes.each_ref().map(|node| node.footprint()), [0; 2]);
});
