//! Small writes and reads are copied directly, until they come back to back and the peer is running.

use softcm_verbs_rig::*;
use std::time::Duration;

const COPY_TIME: Duration = Duration::from_micros(2);
const COUNT: u64 = 100;
const LARGE: usize = 32 << 10;

fn connected() -> (Pair, Qpn, Qpn) {
    let pair = Pair::new(Wire::Local);
    let deep = ibv_qp_attr { max_rd_atomic: 64, max_dest_rd_atomic: 64, ..usual_attributes() };
    let (qa, qb) = pair.connect_with(QpType::RC, deep);
    pair.show_published();
    pair.a.engine().host().copy_time = COPY_TIME;
    (pair, qa, qb)
}

/// Posts requests, with `between` after each. Returns how many were copied.
fn copies(opcode: WrOpcode, length: usize, between: impl Fn(&mut Pair, u64)) -> u64 {
    let (mut pair, qa, qb) = connected();
    let mut outcomes = Vec::new();
    for wr_id in 0..COUNT {
        pair.a.post(qa, pair.a.request(wr_id, opcode, (0, length), pair.b.target(0)));
        between(&mut pair, wr_id);
        outcomes.extend(pair.a.outcomes());
    }
    // The two ends still agree on the sequence numbers.
    pair.b.post_recv(qb, 0, (0, 8));
    pair.a.send(qa, COUNT, (0, 8));
    pair.settle();
    outcomes.extend(pair.a.outcomes());
    assert_eq!(outcomes, Vec::from_iter((0..=COUNT).map(|wr_id| (wr_id, Success))));
    pair.a.engine().host().copies as u64
}

/// The peer takes what was sent, and its answers are heard after every fortieth request.
fn running_peer(pair: &mut Pair, wr_id: u64) {
    pair.carry(0);
    while wr_id % 40 == 39 && pair.carry(1) | pair.carry(0) {}
}

#[test]
fn a_pipeline_to_a_running_peer_goes_as_packets() {
    for opcode in [WrOpcode::Write, WrOpcode::Read] {
        for length in [8, 4096, LARGE] {
            let copies = copies(opcode, length, running_peer);
            assert!((16..COUNT / 4).contains(&copies), "{opcode:?} of {length}: {copies}");
        }
    }
}

#[test]
fn queued_work_waits_for_answers_before_it_fills_the_ring() {
    for opcode in [WrOpcode::Write, WrOpcode::WriteWithImm, WrOpcode::Send] {
        let (mut pair, qa, qb) = connected();
        (0..COUNT).for_each(|wr_id| pair.b.post_recv(qb, wr_id, (0, 8192)));
        pair.a.send(qa, 0, (0, 8));
        for wr_id in 1..COUNT {
            let mut request = pair.a.request(wr_id, opcode, (0, 8192), pair.b.target(0));
            // A fence sends it through the queue.
            request.flags |= SendFlags::FENCE;
            pair.a.post(qa, request);
        }
        let sent = pair.a.take_sent();
        assert_eq!(sent.len(), 16, "{opcode:?}");
        pair.b.receive(&sent);
        pair.settle();
        assert_eq!(pair.a.outcomes(), Vec::from_iter((0..COUNT).map(|wr_id| (wr_id, Success))));
    }
}

#[test]
fn a_lone_write_after_a_pipeline_is_copied() {
    // A fence sends it through the queue.
    for flags in [SendFlags::empty(), SendFlags::FENCE] {
        let (mut pair, qa, qb) = connected();
        let mut write = pair.a.request(1, WrOpcode::Write, (0, 8), pair.b.target(0));
        pair.b.post_recv(qb, 0, (0, 8));
        pair.a.send(qa, 0, (0, 8));
        pair.a.post(qa, write.clone());
        pair.settle();
        assert_eq!((pair.a.outcomes().len(), pair.a.engine().host().copies), (2, 0));
        write.flags |= flags;
        pair.a.post(qa, write);
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
    }
}

#[test]
fn a_pipeline_to_a_stopped_peer_is_copied() {
    assert_eq!(copies(WrOpcode::Write, 8, |_, _| {}), COUNT);
}

#[test]
fn requests_that_wait_for_a_reply_are_copied() {
    let round_trip = |pair: &mut Pair, wr_id| {
        running_peer(pair, wr_id);
        pair.a.engine().host().now += COPY_TIME;
    };
    assert_eq!(copies(WrOpcode::Write, 8, round_trip), COUNT);
}

#[test]
fn large_requests_are_copied() {
    assert_eq!(copies(WrOpcode::Write, LARGE + 1, running_peer), COUNT);
}

#[test]
fn a_program_that_waits_for_each_completion_is_tried_ever_more_rarely() {
    // The two tries come after 16 copies, and after 32 more.
    assert_eq!(
        copies(WrOpcode::Read, 8, |pair, _| while pair.carry(0) | pair.carry(1) {}),
        COUNT - 2
    );
}

#[test]
fn a_pipeline_is_found_after_any_number_of_lone_requests() {
    for lone in 1..40 {
        let copies = copies(WrOpcode::Write, 8, |pair, wr_id| {
            pair.carry(0);
            while wr_id == lone + 60 && pair.carry(1) | pair.carry(0) {}
            pair.a.engine().host().now += COPY_TIME * u32::from(wr_id < lone);
        });
        // At worst a whole run of untimed copies comes first.
        assert!((lone + 16..=lone + 40).contains(&copies), "after {lone}: {copies}");
    }
}
