//! Work that succeeds on a reliable connection, whatever the wire does.

use softcm_verbs_rig::*;

/// Around the segment sizes of both routes, and past the size that goes by reference.
const SIZES: [usize; 10] = [0, 1, 3, 1023, 1024, 1025, 4096, 8192, 8193, 40_001];

#[test]
fn sends_writes_and_reads_of_every_size_arrive_whole() {
    on_every_wire(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        for size in SIZES {
            let Pair { a, b, .. } = &*pair;
            let bytes = a.fill((0, size), size as u64);
            b.post_recv(qb, 9, (100_000, 50_000));
            a.send(qa, 1, (0, size));
            a.post(qa, a.request(2, WrOpcode::Write, (0, size), b.target(200_000)));
            a.post(qa, a.request(3, WrOpcode::Read, (300_000, size), b.target(200_000)));
            pair.settle();
            let Pair { a, b, .. } = &*pair;
            assert_eq!(a.outcomes(), [(1, Success), (2, Success), (3, Success)], "{size}");
            let [received] = b.completions()[..] else { panic!("one receive") };
            assert_eq!((received.wr_id, received.status, received.byte_len), (9, 0, size as u32));
            let with_guard = [&bytes[..], &[0]].concat();
            for (side, offset) in [(b, 100_000), (b, 200_000), (a, 300_000)] {
                assert!(side.bytes((offset, size + 1)) == with_guard, "{size} at {offset}");
            }
        }
    });
}

#[test]
fn lists_are_gathered_and_scattered() {
    on_every_wire(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        let Pair { a, b, .. } = &*pair;
        let (from, to) = ([(9000, 700), (0, 0), (100, 2500)], [(5000, 1), (0, 1500), (7000, 1699)]);
        let bytes = from.map(|range| a.fill(range, range.0 as u64)).concat();
        b.engine()
            .post_recv(
                ReceiveTarget::Qp(qb),
                0,
                &to.map(|(at, length)| b.element(at, length)),
                None,
            )
            .unwrap();
        let list = from.map(|(at, length)| a.element(at, length));
        let data = SendData::Registered(list[..].into());
        a.post(qa, SendRequest { data, ..a.request(0, WrOpcode::Send, (0, 0), Target::None) });
        pair.settle();
        assert_eq!(to.map(|range| pair.b.bytes(range)).concat(), bytes);
    });
}

#[test]
fn immediate_and_inline_data_arrive() {
    on_every_wire(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        let Pair { a, b, .. } = &*pair;
        b.post_recv(qb, 1, (0, 512));
        b.post_recv(qb, 2, (0, 0));
        let send = a.request(1, WrOpcode::SendWithImm, (0, 0), Target::None);
        let data = SendData::Inline([7; 300][..].into());
        a.post(qa, SendRequest { word: 0xaabb, data, flags: SendFlags::INLINE, ..send });
        let write = a.request(2, WrOpcode::WriteWithImm, (0, 3000), b.target(1000));
        a.post(qa, SendRequest { word: 0xccdd, ..write });
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(2, Success)], "the first was not signalled");
        let seen = |wc: &ibv_wc| (wc.opcode, wc.byte_len, wc.imm_data, wc.wc_flags);
        let flags = (WcFlags::GRH | WcFlags::WITH_IMM).bits();
        assert_eq!(
            pair.b.completions().iter().map(seen).collect::<Vec<_>>(),
            [
                (WcOpcode::Recv as u32, 300, 0xaabb, flags),
                (WcOpcode::RecvWriteWithImm as u32, 3000, 0xccdd, flags)
            ]
        );
        assert_eq!(pair.b.bytes((0, 300)), [7; 300]);
    });
}

#[test]
fn each_atomic_runs_exactly_once() {
    on_every_wire(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        let Pair { a, b, .. } = &*pair;
        for index in 0..100 {
            a.post(qa, a.request(0, WrOpcode::FetchAdd, (index * 8, 8), b.atomic_target(64, 3, 0)));
        }
        a.post(qa, a.request(0, WrOpcode::CompareSwap, (800, 8), b.atomic_target(64, 1, 299)));
        a.post(qa, a.request(0, WrOpcode::CompareSwap, (808, 8), b.atomic_target(64, 77, 300)));
        let stored = a.fill((1000, 8), 1);
        a.post(qa, a.request(0, WrOpcode::AtomicWrite, (1000, 8), b.target(72)));
        pair.settle();
        let Pair { a, b, .. } = &*pair;
        assert_eq!(a.outcomes(), [(0, Success); 103]);
        let old: Vec<_> = (0..102).map(|index| a.word(index * 8)).collect();
        assert_eq!(old, (0..=100).map(|index| index * 3).chain([300]).collect::<Vec<_>>());
        assert_eq!((b.word(64), b.bytes((72, 8))), (77, stored));
    });
}

#[test]
fn a_fence_holds_work_until_earlier_reads_have_landed() {
    on_every_wire(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        let Pair { a, b, .. } = &*pair;
        let bytes = b.fill((0, 20_000), 1);
        a.post(qa, a.request(1, WrOpcode::Read, (0, 20_000), b.target(0)));
        let write = a.request(2, WrOpcode::Write, (0, 20_000), b.target(50_000));
        a.post(qa, SendRequest { flags: SendFlags::FENCE, ..write });
        pair.settle();
        assert!(pair.b.bytes((50_000, 20_000)) == bytes);
    });
}

#[test]
fn mixed_work_in_both_directions_on_several_qps_completes_in_order() {
    const SLOT: usize = 6000;
    const COUNT: usize = 60;
    on_every_wire(|pair| {
        let qps = [(); 3].map(|()| pair.connect(QpType::RC));
        let (mut random, mut expected) = (Random(7), Vec::new());
        let sides = [&pair.a, &pair.b];
        for index in 0..2 * COUNT {
            let (near, (qa, qb)) = (index % 2, qps[random.below(3)]);
            let (own, peer, qps) = (sides[near], sides[1 - near], [qa, qb]);
            let range = (index * SLOT, random.below(SLOT));
            let opcode = [WrOpcode::Send, WrOpcode::Write, WrOpcode::Read][random.below(3)];
            let source = if opcode == WrOpcode::Read { peer } else { own };
            expected.push((range, source.fill(range, index as u64)));
            if opcode == WrOpcode::Send {
                peer.post_recv(qps[1 - near], u64::MAX, range);
            }
            own.post(qps[near], own.request(index as u64, opcode, range, peer.target(range.0)));
        }
        pair.settle();
        for side in [&pair.a, &pair.b] {
            let mut done = side.completions();
            assert!(done.iter().all(|wc| wc.status == 0), "{done:?}");
            done.retain(|wc| wc.wr_id != u64::MAX);
            done.sort_by_key(|wc| wc.qp_num);
            assert_eq!(done.len(), COUNT);
            assert!(done.is_sorted_by_key(|wc| (wc.qp_num, wc.wr_id)));
            assert!(expected.iter().all(|(range, bytes)| side.bytes(*range) == *bytes));
        }
    });
}

#[test]
fn a_send_waits_for_a_late_receive() {
    on_every_wire(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        let bytes = pair.a.fill((0, 3000), 1);
        pair.a.send(qa, 1, (0, 3000));
        pair.a.post(qa, pair.a.request(2, WrOpcode::Read, (5000, 3000), pair.b.target(0)));
        pair.run_for(Duration::from_millis(100));
        assert_eq!(pair.a.outcomes(), []);
        pair.b.post_recv(qb, 3, (0, 3000));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
        assert_eq!(pair.a.bytes((5000, 3000)), bytes);
    });
}

#[test]
fn a_local_sender_need_not_wait_out_the_rnr_timer() {
    let mut pair = Pair::new(Wire::Local);
    let slow = ibv_qp_attr { min_rnr_timer: 0, ..usual_attributes() };
    let (qa, qb) = pair.connect_with(QpType::RC, slow);
    pair.a.send(qa, 1, (0, 8));
    pair.run_for(Duration::ZERO);
    pair.b.post_recv(qb, 2, (0, 8));
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), [(1, Success)]);
}

#[test]
fn an_invitation_to_retry_follows_the_replies_before_it() {
    let mut pair = Pair::new(Wire::Local);
    let slow = ibv_qp_attr { min_rnr_timer: 0, ..usual_attributes() };
    let (qa, qb) = pair.connect_with(QpType::RC, slow);
    pair.a.post(qa, pair.a.request(1, WrOpcode::Read, (0, 8), pair.b.target(0)));
    pair.a.send(qa, 2, (0, 8));
    let room = std::mem::take(&mut pair.b.engine().host().capacity);
    pair.carry(0);
    pair.b.post_recv(qb, 3, (0, 8));
    pair.b.engine().host().capacity = room;
    pair.carry(1);
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
}

#[test]
fn a_shared_receive_invites_a_qp_that_still_waits() {
    let mut pair = Pair::new(Wire::Local);
    let Pair { a, b, .. } = &pair;
    let slow = ibv_qp_attr { min_rnr_timer: 0, ..usual_attributes() };
    let sizes = ibv_srq_attr { max_wr: 8, max_sge: 1, srq_limit: 0 };
    let (srq, _) = b.engine().create_srq(b.pd, sizes, 0).unwrap();
    let [first, _] = [1, 2].map(|wr_id| {
        let (qa, qb) = (a.create_qp(QpType::RC, None), b.create_qp(QpType::RC, Some(srq)));
        a.start_qp(qa, QpType::RC, qb, slow);
        b.start_qp(qb, QpType::RC, qa, slow);
        a.send(qa, wr_id, (0, 8));
        qb
    });
    pair.run_for(Duration::ZERO);
    pair.b.move_to(first, QpState::Err);
    pair.b.engine().post_recv(ReceiveTarget::Srq(srq), 3, &[pair.b.element(0, 8)], None).unwrap();
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), [(2, Success)]);
}

#[test]
fn qps_share_a_receive_queue_and_hear_of_its_limit() {
    on_every_wire(|pair| {
        let Pair { a, b, .. } = &*pair;
        let sizes = ibv_srq_attr { max_wr: 8, max_sge: 1, srq_limit: 2 };
        let (srq, _) = b.engine().create_srq(b.pd, sizes, 0).unwrap();
        let post = |b: &Side, slot: usize| {
            b.engine()
                .post_recv(
                    ReceiveTarget::Srq(srq),
                    slot as u64,
                    &[b.element(slot * 3000, 3000)],
                    None,
                )
                .unwrap();
        };
        (0..2).for_each(|slot| post(b, slot));
        b.engine().modify_srq(srq, sizes, SrqMask::LIMIT.bits()).unwrap();
        let sent = [0, 1, 2].map(|index| {
            let (qa, qb) = (a.create_qp(QpType::RC, None), b.create_qp(QpType::RC, Some(srq)));
            a.start_qp(qa, QpType::RC, qb, usual_attributes());
            b.start_qp(qb, QpType::RC, qa, usual_attributes());
            let bytes = a.fill((index * 3000, 3000), index as u64);
            a.send(qa, 0, (index * 3000, 3000));
            (qb, bytes)
        });
        pair.run_for(Duration::from_millis(200));
        post(&pair.b, 2);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(0, Success); 3]);
        let received = pair.b.completions();
        for (qp, bytes) in &sent {
            let slot = received.iter().find(|wc| wc.qp_num == qp.0).unwrap().wr_id as usize;
            assert!(pair.b.bytes((slot * 3000, 3000)) == *bytes);
        }
        pair.b.move_to(sent[0].0, QpState::Err);
        assert_eq!(pair.b.events(), [EventType::SrqLimitReached, EventType::LastWqeReached]);
    });
}

#[test]
fn a_window_opens_part_of_a_region_until_the_peer_invalidates_it() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        let Pair { a, b, .. } = &*pair;
        let key = b.engine().alloc_window(b.pd, MwType::Two).unwrap() ^ 1;
        let binding = Binding {
            window: KeyId::of(key),
            new_key: key,
            region_key: b.key,
            address: BASE + 100,
            length: 50,
            access: Access::REMOTE_WRITE,
        };
        b.post(qb, b.request(1, WrOpcode::BindMw, (0, 0), Target::Window(binding.into())));
        let refusal = b.engine().deregister(KeyId::of(b.key));
        assert_eq!(refusal, Err(Error::WindowsBound { windows: 1 }));
        b.post_recv(qb, 2, (0, 0));
        let (bytes, target) = (a.fill((0, 50), 1), Target::Memory { address: BASE + 100, key });
        a.post(qa, a.request(1, WrOpcode::Write, (0, 50), target.clone()));
        let closing = a.request(2, WrOpcode::SendWithInv, (0, 0), Target::None);
        a.post(qa, SendRequest { word: key, ..closing });
        a.post(qa, a.request(3, WrOpcode::Write, (50, 50), target));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success), (3, RemAccessErr)]);
        let closed = pair.b.completions()[1];
        assert_eq!(
            (closed.wc_flags, closed.imm_data),
            ((WcFlags::GRH | WcFlags::WITH_INV).bits(), key)
        );
        assert_eq!(pair.b.bytes((100, 50)), bytes);
    });
}

#[test]
fn a_send_that_cannot_invalidate_its_key_fails_only_the_receiver() {
    for length in [4, 5_000, 40_000] {
        on_sound_wires(|pair| {
            let (qa, qb) = pair.connect(QpType::RC);
            pair.b.post_recv(qb, 2, (0, length));
            let send = pair.a.request(1, WrOpcode::SendWithInv, (0, length), Target::None);
            pair.a.post(qa, SendRequest { word: pair.b.key, ..send });
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, Success)]);
            assert_eq!(pair.b.outcomes(), [(2, RemInvReqErr)]);
        });
    }
}

#[test]
fn a_draining_queue_finishes_what_it_began_and_no_more() {
    on_every_wire(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        let write =
            |pair: &Pair, id| pair.a.request(id, WrOpcode::Write, (0, 30_000), pair.b.target(0));
        pair.a.post(qa, write(pair, 1));
        let draining = ibv_qp_attr {
            qp_state: QpState::Sqd as u32,
            en_sqd_async_notify: 1,
            ..Default::default()
        };
        let mask = QpMask::STATE | QpMask::EN_SQD_ASYNC_NOTIFY;
        pair.a.engine().modify_qp(qa, &draining, mask.bits()).unwrap();
        pair.a.post(qa, write(pair, 2));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
        assert_eq!(pair.a.events(), [EventType::SqDrained]);
        pair.a.move_to(qa, QpState::Rts);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(2, Success)]);
    });
}
