//! What CQs, shared queues and send queues do at their edges, and the reasons that are given.

use softcm_verbs_rig::*;

#[test]
fn a_receive_that_overruns_its_cq_fails_the_qp_and_is_not_acknowledged() {
    for length in [8, 20_000] {
        on_sound_wires(|pair| {
            let (cq, ..) = pair.b.engine().create_cq(pair.b.context, 1, None, 0).unwrap();
            pair.b.cq = cq;
            let (qa, qb) = pair.connect(QpType::RC);
            for wr_id in [1, 2] {
                pair.b.post_recv(qb, wr_id, (0, length));
                pair.a.send(qa, wr_id, (0, length));
            }
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, Success), (2, RetryExcErr)]);
            assert_eq!(pair.b.request_failures(), [RequestFailure::CqOverrun]);
            assert_eq!((pair.b.state(qb), pair.b.events()), (QpState::Err, vec![EventType::CqErr]));
        });
    }
}

#[test]
fn reset_takes_only_its_own_completions_off_the_cq() {
    on_sound_wires(|pair| {
        let qps = [pair.connect(QpType::RC), pair.connect(QpType::RC)];
        for (wr_id, (qa, qb)) in (0..).zip(qps) {
            pair.b.post_recv(qb, wr_id, (0, 8));
            pair.a.send(qa, wr_id, (0, 8));
        }
        pair.settle();
        pair.a.move_to(qps[0].0, QpState::Reset);
        pair.b.move_to(qps[1].1, QpState::Reset);
        assert_eq!(
            (pair.a.outcomes(), pair.b.outcomes()),
            (vec![(1, Success)], vec![(0, Success)])
        );
    });
}

#[test]
fn a_failed_completion_does_not_say_its_opcode() {
    let pair = Pair::new(Wire::Local);
    let (qa, _) = pair.connect(QpType::RC);
    pair.a.post_recv(qa, 1, (0, 8));
    pair.a.post(qa, pair.a.request(2, WrOpcode::Read, (0, 8), pair.b.target(0)));
    pair.a.move_to(qa, QpState::Err);
    assert_eq!(pair.a.completions().iter().map(|wc| wc.opcode).collect::<Vec<_>>(), [0, 0]);
    assert_eq!(pair.a.send_failures(), [SendFailure::Flushed]);
}

#[test]
fn a_shared_queue_is_armed_by_the_limit_that_it_is_made_with() {
    on_sound_wires(|pair| {
        let Pair { a, b, .. } = &*pair;
        let wanted = ibv_srq_attr { max_wr: 7, max_sge: 1, srq_limit: 1 };
        let (srq, _) = b.engine().create_srq(b.pd, wanted, 0).unwrap();
        let (qa, qb) = (a.create_qp(QpType::RC, None), b.create_qp(QpType::RC, Some(srq)));
        a.start_qp(qa, QpType::RC, qb, usual_attributes());
        b.start_qp(qb, QpType::RC, qa, usual_attributes());
        b.engine().post_recv(ReceiveTarget::Srq(srq), 2, &[b.element(0, 8)], None).unwrap();
        a.send(qa, 1, (0, 8));
        pair.settle();
        assert_eq!(pair.b.events(), [EventType::SrqLimitReached]);
    });
}

#[test]
fn an_opcode_that_the_service_lacks_is_posted_and_then_fails() {
    use WrOpcode::{Read, SendWithInv, Write};
    for (service, opcode) in [(QpType::UD, Write), (QpType::UC, Read), (QpType::UC, SendWithInv)] {
        let pair = Pair::new(Wire::Local);
        let (qa, _) = pair.connect(service);
        pair.a.post(qa, pair.a.request(1, opcode, (0, 8), pair.b.target(0)));
        assert_eq!((pair.a.outcomes(), pair.a.state(qa)), (vec![(1, LocQpOpErr)], QpState::Err));
        assert_eq!(pair.a.send_failures(), [SendFailure::OpcodeNotOffered { opcode, service }]);
    }
}

#[test]
fn a_list_must_fit_the_room_that_there_was() {
    let pair = Pair::new(Wire::Local);
    let (qa, _) = pair.connect(QpType::RC);
    pair.a.send(qa, 1, (0, 8));
    let room = pair.a.engine().send_room(qa).unwrap();
    assert_eq!([253, 254].map(|n| room.check(n)), [Ok(()), Err(Error::QueueFull { depth: 255 })]);
}

#[test]
fn only_the_bytes_that_arrive_must_lie_in_the_receives_region() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        for (length, status) in [(10, Success), (11, LocProtErr)] {
            pair.b.post_recv(qb, 2, (MEMORY - 10, 100));
            pair.a.send(qa, 1, (0, length));
            pair.settle();
            assert_eq!(pair.b.outcomes(), [(2, status)]);
        }
        let (key, address) = (pair.b.key, BASE + MEMORY as u64 - 10);
        let failure = KeyFailure { key, address, length: 11, problem: KeyProblem::OutOfBounds };
        assert_eq!(pair.b.request_failures(), [RequestFailure::ReceiveKey(failure)]);
        assert_eq!(pair.a.send_failures(), [SendFailure::PeerFailed]);
    });
}

#[test]
fn a_receive_that_an_unreliable_message_did_not_fit_keeps_its_place() {
    let mut pair = Pair::new(Wire::Local);
    let (qa, qb) = pair.connect(QpType::UC);
    (0..255).for_each(|wr_id| pair.b.post_recv(qb, wr_id, (0, 7)));
    pair.a.send(qa, 1, (0, 8));
    pair.settle();
    let posted = pair.b.engine().post_recv(ReceiveTarget::Qp(qb), 255, &[], None);
    assert_eq!(posted, Err(Error::QueueFull { depth: 255 }));
}

fn flush(pair: &Pair, qp: Qpn, (address, key): (u64, u32), scope: FlushScope) {
    let target = Target::Range { address, key, length: 5000 };
    let request = pair.a.request(2, WrOpcode::Flush, (0, 0), target);
    pair.a.post(qp, SendRequest { word: scope.0, ..request });
}

#[test]
fn a_flush_completes_after_the_writes_before_it() {
    on_every_wire(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        let bytes = pair.a.fill((0, 5000), 1);
        pair.a.post(qa, pair.a.request(1, WrOpcode::Write, (0, 5000), pair.b.target(0)));
        flush(pair, qa, (BASE, pair.b.key), FlushScope::new(1, 0));
        // The address does not matter when the whole region is meant.
        flush(pair, qa, (0, pair.b.key), FlushScope::new(1, 1));
        pair.settle();
        let seen: Vec<_> = pair.a.completions().iter().map(|wc| (wc.status, wc.opcode)).collect();
        let opcodes = [WcOpcode::Write, WcOpcode::Flush, WcOpcode::Flush];
        assert_eq!(seen, opcodes.map(|opcode| (Success as u32, opcode as u32)));
        assert_eq!(pair.b.bytes((0, 5000)), bytes);
    });
}

#[test]
fn a_flush_needs_the_right_from_the_qp_and_from_the_region() {
    on_sound_wires(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        flush(pair, qa, (BASE, pair.b.key), FlushScope::new(2, 0));
        let (qa, _) = pair.connect(QpType::RC);
        let key = pair.b.register(0, 5000, EVERYTHING - Access::FLUSH_GLOBAL);
        flush(pair, qa, (BASE, key), FlushScope::new(1, 0));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(2, RemInvReqErr), (2, RemAccessErr)]);
        let problem = KeyProblem::Lacks(Access::FLUSH_GLOBAL);
        let lacks = RequestFailure::Key(KeyFailure { key, address: BASE, length: 5000, problem });
        let not_enabled = RequestFailure::NotEnabled(Access::FLUSH_PERSISTENT);
        assert_eq!(pair.b.request_failures(), [not_enabled, lacks]);
    });
}
