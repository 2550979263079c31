//! What a ring's records or RoCE packets say, however damaged, never makes the verbs engine panic,
//! touch memory that its keys do not cover, or lose or invent a completion.

#![no_main]

use arbitrary::Arbitrary;
use softcm_verbs_rig::*;
use zerocopy::IntoBytes;

/// The only memory that has a key, in the middle of as much again that must stay zero.
const OPEN: (usize, usize) = (1 << 16, 1 << 16);
const OPCODES: [WrOpcode; 8] = {
    use WrOpcode::*;
    [Send, SendWithImm, SendWithInv, Write, WriteWithImm, Read, CompareSwap, FetchAdd]
};

#[derive(Arbitrary, Debug)]
struct Input {
    is_remote: bool,
    is_reliable: bool,
    /// The seed of a strict card.
    strict: Option<u8>,
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Post {
        side: bool,
        opcode: u8,
        offset: u8,
        length: u16,
    },
    PostReceive {
        side: bool,
        length: u16,
    },
    Carry {
        side: bool,
    },
    /// Takes the side's next packet, and delivers this many damaged copies.
    Damage {
        side: bool,
        copies: u8,
        header: Vec<(u8, u8)>,
        payload: Option<Vec<u8>>,
    },
    Advance {
        milliseconds: u16,
    },
}

fn confine(side: &mut Side) {
    side.engine().deregister(KeyId::of(side.key)).unwrap();
    side.key = side.register(OPEN.0, OPEN.1, EVERYTHING);
    side.engine().host().memory[OPEN.0..][..OPEN.1].fill(1);
}

fn post(pair: &Pair, from: usize, qp: Qpn, opcode: u8, offset: u8, length: u16) -> bool {
    let [own, peer] = [from, 1 - from].map(|side| [&pair.a, &pair.b][side]);
    let (opcode, at) = (OPCODES[usize::from(opcode % 8)], OPEN.0 + usize::from(offset) * 256);
    let (length, target) = match opcode {
        WrOpcode::CompareSwap | WrOpcode::FetchAdd => (8, peer.atomic_target(at, 1, 0)),
        _ => (length.into(), peer.target(at)),
    };
    let request = own.request(0, opcode, (OPEN.0, length), target);
    own.engine().post_send(qp, request).is_ok()
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let card =
        input.strict.map_or(Card::DEFAULT, |seed| Card { seed: seed.into(), ..Card::STRICT });
    let mut pair = Pair::with_card(if input.is_remote { Wire::Remote } else { Wire::Local }, card);
    [&mut pair.a, &mut pair.b].into_iter().for_each(confine);
    let service = if input.is_reliable { QpType::RC } else { QpType::UC };
    // With retries for ever, virtual time would never come to rest.
    let attributes = ibv_qp_attr { rnr_retry: 3, ..usual_attributes() };
    let qps: [Qpn; 2] = pair.connect_with(service, attributes).into();
    let mut posted = [0; 2];

    for step in input.steps {
        let sides = [&pair.a, &pair.b];
        match step {
            Step::Post { side, opcode, offset, length } => {
                let side = usize::from(side);
                posted[side] += usize::from(post(&pair, side, qps[side], opcode, offset, length));
            }
            Step::PostReceive { side, length } => {
                let side = usize::from(side);
                let list = [sides[side].element(OPEN.0, length.into())];
                let queue = ReceiveTarget::Qp(qps[side]);
                posted[side] +=
                    usize::from(sides[side].engine().post_recv(queue, 0, &list, None).is_ok());
            }
            Step::Carry { side } => drop(pair.carry(side.into())),
            Step::Damage { side, copies, header, payload } => {
                let next = sides[usize::from(side)].engine().host().sent.pop_front();
                let Some(mut packet) = next else { continue };
                for (at, byte) in header {
                    packet.header.as_mut_bytes()[usize::from(at) % size_of::<Header>()] = byte;
                }
                packet.payload = payload.unwrap_or(packet.payload);
                sides[usize::from(!side)].receive(&vec![packet; usize::from(copies % 4)]);
            }
            Step::Advance { milliseconds } => {
                pair.run_for(Duration::from_millis(milliseconds.into()));
            }
        }
    }

    for ((side, qp), posted) in [&pair.a, &pair.b].into_iter().zip(qps).zip(posted) {
        side.move_to(qp, QpState::Err);
        assert_eq!(side.completions().len(), posted);
        for closed in [0, OPEN.0 + OPEN.1] {
            assert!(side.bytes((closed, OPEN.1)) == [0; OPEN.1], "memory with no key was written");
        }
    }
});
