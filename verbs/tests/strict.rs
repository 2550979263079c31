//! Each way in which the strict card is awkward, and that correct programs still work on it.

use softcm_verbs_rig::*;
use std::collections::BTreeSet;

const MILLISECOND: Duration = Duration::from_millis(1);

fn strict(wire: Wire, seed: u64) -> Pair {
    Pair::with_card(wire, Card { seed, ..Card::STRICT })
}

/// Runs a test that must hold whatever the seed.
fn for_seeds(wires: &[Wire], test: impl Fn(&mut Pair)) {
    for (wire, seed) in wires.iter().flat_map(|wire| (0..8).map(move |seed| (*wire, seed))) {
        println!("on {wire:?} with seed {seed}");
        test(&mut strict(wire, seed));
    }
}

const BOTH: &[Wire] = &[Wire::Local, Wire::Remote];

fn ids(side: &Side) -> Vec<u64> {
    let outcomes = side.outcomes();
    assert!(outcomes.iter().all(|(_, status)| *status == Success), "{outcomes:?}");
    outcomes.into_iter().map(|(wr_id, _)| wr_id).collect()
}

fn write(pair: &Pair, wr_id: u64, flags: SendFlags) -> SendRequest {
    SendRequest { flags, ..pair.a.request(wr_id, WrOpcode::Write, (0, 8), pair.b.target(0)) }
}

#[test]
fn a_slot_is_freed_only_by_polling_its_own_or_a_later_completion() {
    for copies in [false, true] {
        for_seeds(BOTH, |pair| {
            let (qa, _) = pair.connect(QpType::RC);
            if copies {
                pair.show_published();
            }
            let post = |pair: &Pair, flags| pair.a.engine().post_send(qa, write(pair, 0, flags));
            let fill = |pair: &Pair| (0..).find(|_| post(pair, SendFlags::empty()).is_err());
            for signalled in [false, false, true, false, true] {
                post(pair, if signalled { SendFlags::SIGNALED } else { SendFlags::empty() })
                    .unwrap();
            }
            assert_eq!(fill(pair), Some(250));
            assert_eq!(post(pair, SendFlags::empty()), Err(Error::QueueFull { depth: 255 }));
            pair.settle();
            let held =
                |is_signalled| Err(Error::SlotsHeld { depth: 255, finished: 255, is_signalled });
            assert_eq!(post(pair, SendFlags::empty()), held(true));
            for freed in [3, 2] {
                assert_eq!(pair.a.engine().poll_cq(pair.a.cq, 1, drop), Ok(1));
                assert_eq!(fill(pair), Some(freed));
            }
            pair.settle();
            assert_eq!(post(pair, SendFlags::SIGNALED), held(false));
        });
    }
}

#[test]
fn a_reset_frees_every_slot_and_a_destroyed_qps_completions_stay() {
    let mut pair = strict(Wire::Local, 0);
    let [(qa, qb), (other, _)] = [(); 2].map(|()| pair.connect(QpType::RC));
    (0..255).for_each(|wr_id| pair.a.post(qa, write(&pair, wr_id, SendFlags::SIGNALED)));
    pair.a.post(other, write(&pair, 999, SendFlags::SIGNALED));
    pair.settle();
    pair.a.device.destroy_qp(other).unwrap();
    pair.a.move_to(qa, QpState::Reset);
    pair.a.start_qp(qa, QpType::RC, qb, usual_attributes());
    assert_eq!(ids(&pair.a), [999]);
    assert_eq!(pair.a.engine().send_room(qa).unwrap().check(254), Ok(()));
}

#[test]
fn neither_key_does_the_others_job() {
    for copies in [false, true] {
        for_seeds(BOTH, |pair| {
            let (qa, _) = pair.connect(QpType::RC);
            if copies {
                pair.show_published();
            }
            let target = Target::Memory { address: BASE, key: pair.b.key };
            pair.a.post(qa, pair.a.request(1, WrOpcode::Write, (0, 8), target));
            let (qa, _) = pair.connect(QpType::RC);
            let element = ibv_sge { lkey: pair.a.card.rkey_of(pair.a.key), ..pair.a.element(0, 8) };
            let data = SendData::One(element);
            pair.settle();
            pair.a.post(qa, SendRequest { data, ..write(pair, 2, SendFlags::SIGNALED) });
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, RemAccessErr), (2, LocProtErr)]);
            let [RequestFailure::Key(remote)] = pair.b.request_failures()[..] else { panic!() };
            let [_, SendFailure::Key(local)] = pair.a.send_failures()[..] else { panic!() };
            assert_eq!(
                [remote.problem, local.problem],
                [KeyProblem::LocalKey, KeyProblem::RemoteKey]
            );
        });
    }
}

#[test]
fn a_deregistered_regions_rkey_is_known_for_what_it_was() {
    let mut pair = strict(Wire::Local, 0);
    let (qa, _) = pair.connect(QpType::RC);
    pair.b.engine().deregister(KeyId::of(pair.b.key)).unwrap();
    pair.a.post(qa, write(&pair, 1, SendFlags::SIGNALED));
    pair.settle();
    let [RequestFailure::Key(failure)] = pair.b.request_failures()[..] else { panic!() };
    assert_eq!(failure.problem, KeyProblem::Deregistered);
}

#[test]
fn a_failed_completion_has_the_opcode_of_the_wrong_side() {
    let pair = strict(Wire::Local, 0);
    let (qa, _) = pair.connect(QpType::RC);
    pair.a.post_recv(qa, 1, (0, 8));
    pair.a.send(qa, 2, (0, 8));
    pair.a.move_to(qa, QpState::Err);
    let [send, receive] = pair.a.completions()[..] else { panic!() };
    assert_eq!((send.wr_id, send.opcode), (2, WcOpcode::Recv as u32));
    assert_eq!((receive.wr_id, receive.opcode), (1, WcOpcode::Send as u32));
    for wc in [send, receive] {
        assert_eq!((wc.status, wc.qp_num, wc.vendor_err), (WrFlushErr as u32, qa.0, 0));
        assert!(wc.byte_len > 8 && wc.imm_data != 0 && wc.wc_flags != 0 && wc.src_qp != 0);
    }
}

#[test]
fn the_responders_read_depth_is_enforced() {
    for (depth, reads, last) in [(3, 40, Success), (4, 3, Success), (4, 4, RemInvReqErr)] {
        for opcode in [WrOpcode::Read, WrOpcode::FetchAdd] {
            for_seeds(&[Wire::Local], |pair| {
                let at_a = ibv_qp_attr { max_rd_atomic: depth, ..usual_attributes() };
                let at_b = ibv_qp_attr { max_dest_rd_atomic: 3, ..usual_attributes() };
                let (qa, _) = pair.connect_unlike(QpType::RC, at_a, at_b);
                pair.show_published();
                let target = match opcode {
                    WrOpcode::Read => pair.b.target(0),
                    _ => pair.b.atomic_target(0, 1, 0),
                };
                for wr_id in 1..=reads {
                    pair.a.post(qa, pair.a.request(wr_id, opcode, (0, 8), target.clone()));
                }
                pair.settle();
                assert_eq!(pair.a.outcomes().last(), Some(&(reads, last)));
                let exceeded = RequestFailure::ReadDepthExceeded { outstanding: 4, limit: 3 };
                assert_eq!(
                    pair.b.request_failures().first(),
                    (last != Success).then_some(&exceeded)
                );
            });
        }
    }
}

#[test]
fn an_rnr_wait_lasts_its_whole_time() {
    let mut pair = strict(Wire::Local, 0);
    let slow = ibv_qp_attr { min_rnr_timer: 0, ..usual_attributes() };
    let (qa, qb) = pair.connect_with(QpType::RC, slow);
    pair.a.send(qa, 1, (0, 8));
    pair.let_pass(5 * MILLISECOND);
    pair.b.post_recv(qb, 1, (0, 8));
    pair.let_pass(600 * MILLISECOND);
    assert_eq!(ids(&pair.a), []);
    pair.settle();
    assert_eq!(ids(&pair.a), [1]);
}

#[test]
fn registered_pages_count_against_the_lock_limit() {
    let page = rustix::param::page_size() as u64;
    let side = strict(Wire::Local, 0).a;
    let register = |offset, length| {
        // SAFETY: the test host takes an address for an index into its own vector.
        let span = unsafe { Span::new(BASE + offset, length) };
        side.engine().register(RegionSpec { pd: side.pd, span, iova: span.address(), access: 0 })
    };
    let limit = MEMORY as u64 + 3 * page;
    side.engine().host().lock_limit = Some(limit);
    let straddling = register(page - 1, 2).unwrap();
    register(0, 1).unwrap();
    let refusal = register(0, 1).unwrap_err();
    assert_eq!(refusal, Error::LockLimit { wanted: page, held: limit, limit });
    assert_eq!(refusal.errno(), Errno(libc::ENOMEM));
    side.engine().deregister(KeyId::of(straddling)).unwrap();
    register(0, 2 * page).unwrap();
    side.engine().host().lock_limit = Some(0);
    assert_eq!(register(0, 1).map_err(Error::errno), Err(Errno(libc::EPERM)));
    side.engine().host().lock_limit = None;
    register(0, 1).unwrap();
}

#[test]
fn a_buffer_is_read_late_but_within_a_few_milliseconds_and_without_a_poll() {
    for_seeds(BOTH, |pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        for round in 0..100 {
            pair.b.post_recv(qb, round, (0, 64));
            pair.a.send(qa, round, (0, 64));
            let changed = pair.a.fill((0, 64), round);
            pair.let_pass(3 * MILLISECOND);
            assert_eq!((ids(&pair.b), pair.b.bytes((0, 64))), (vec![round], changed));
        }
    });
}

#[test]
fn waiting_hurries_all_but_the_first_batches_and_a_small_share_of_the_time() {
    for_seeds(&[Wire::Local], |pair| {
        let (qa, _) = pair.connect(QpType::RC);
        let mut unhurried = Vec::new();
        for round in 0..1000 {
            pair.a.post(qa, write(pair, round, SendFlags::SIGNALED));
            if pair.a.engine().hurry() {
                pair.let_pass(Duration::ZERO);
            } else {
                unhurried.push(round);
                pair.let_pass(3 * MILLISECOND);
            }
            assert_eq!(ids(&pair.a), [round]);
        }
        assert!(unhurried.starts_with(&[0, 1, 2, 3, 4, 5, 6, 7]) && unhurried.len() < 16);
        pair.a.engine().host().now += 100 * MILLISECOND;
        pair.a.post(qa, write(pair, 0, SendFlags::SIGNALED));
        assert!(!pair.a.engine().hurry());
    });
}

/// Whether the reply came first, in each of some rounds.
fn replies_first(pair: &mut Pair, rounds: usize) -> Vec<bool> {
    let (qa, qb) = pair.connect(QpType::RC);
    let round = |_| {
        pair.a.post_recv(qa, 2, (0, 8));
        pair.b.post_recv(qb, 0, (0, 8));
        pair.a.send(qa, 1, (0, 8));
        pair.let_pass(3 * MILLISECOND);
        let mut order = ids(&pair.a);
        pair.b.send(qb, 0, (0, 8));
        pair.let_pass(3 * MILLISECOND);
        order.extend(ids(&pair.a));
        assert_eq!((order.len(), ids(&pair.b).len()), (2, 2));
        order == [2, 1]
    };
    (0..rounds).map(round).collect()
}

#[test]
fn a_reply_passes_the_first_sends_and_the_seed_chooses_among_the_rest() {
    let choices = |seed| replies_first(&mut strict(Wire::Local, seed), 64);
    let all: BTreeSet<_> = (0..8).map(choices).collect();
    assert_eq!(all.len(), 8);
    assert!(all.contains(&choices(3)));
    assert!(all.iter().all(|passed| passed.starts_with(&[true; 8]) && passed.contains(&false)));
    assert_eq!(replies_first(&mut strict(Wire::Remote, 0), 1), [true]);
    assert_eq!(replies_first(&mut Pair::new(Wire::Local), 8), [false; 8]);
}

#[test]
fn a_send_that_gets_no_reply_completes_and_raises_its_event() {
    let mut pair = strict(Wire::Local, 0);
    let channel = pair.a.add_channel();
    let (qa, qb) = pair.connect(QpType::RC);
    pair.a.post_recv(qa, 2, (0, 8));
    pair.b.post_recv(qb, 0, (0, 8));
    pair.a.engine().arm_cq(pair.a.cq, false).unwrap();
    pair.a.send(qa, 1, (0, 8));
    pair.let_pass(3 * MILLISECOND);
    assert!(pair.a.engine().take_cq_event(channel).is_err());
    pair.let_pass(13 * MILLISECOND);
    assert!(pair.a.engine().take_cq_event(channel).is_ok());
    assert_eq!(ids(&pair.a), [1]);
}

#[test]
fn a_flushed_request_comes_after_every_earlier_completion_of_its_cq() {
    for_seeds(&[Wire::Local], |pair| {
        let [(qa, qb), (marker, _)] = [(); 2].map(|()| pair.connect(QpType::RC));
        pair.a.post_recv(qa, 0, (0, 8));
        pair.b.post_recv(qb, 0, (0, 8));
        pair.a.send(qa, 1, (0, 8));
        pair.let_pass(3 * MILLISECOND);
        pair.a.move_to(marker, QpState::Err);
        pair.a.send(marker, 2, (0, 8));
        pair.b.send(qb, 0, (0, 8));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, WrFlushErr), (0, Success)]);
    });
}

#[test]
fn only_a_fence_keeps_a_write_from_passing_a_read() {
    for (length, fence) in [(8, false), (8, true), (500_000, false), (500_000, true)] {
        for_seeds(&[Wire::Local], |pair| {
            let (qa, _) = pair.connect(QpType::RC);
            let (old, new) = (pair.b.fill((0, 8), 1), pair.a.fill((600_000, 8), 2));
            pair.a.post(qa, pair.a.request(1, WrOpcode::Read, (0, length), pair.b.target(0)));
            let mut write = pair.a.request(2, WrOpcode::Write, (600_000, 8), pair.b.target(0));
            write.flags.set(SendFlags::FENCE, fence);
            pair.a.post(qa, write);
            pair.settle();
            assert_eq!(ids(&pair.a), [1, 2]);
            assert_eq!(pair.a.bytes((0, 8)), if fence { old } else { new });
        });
    }
}

#[test]
fn a_held_read_is_answered_even_if_what_was_to_pass_it_fails() {
    for_seeds(&[Wire::Local], |pair| {
        let (qa, _) = pair.connect(QpType::RC);
        pair.a.post(qa, pair.a.request(1, WrOpcode::Read, (0, 8), pair.b.target(0)));
        let data = SendData::One(ibv_sge { lkey: 0, ..pair.a.element(0, 8) });
        pair.a.post(qa, SendRequest { data, ..write(pair, 2, SendFlags::SIGNALED) });
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, LocProtErr)]);
    });
}

#[test]
fn a_qp_that_was_posted_to_later_goes_first() {
    for_seeds(BOTH, |pair| {
        let qps = [(); 2].map(|()| pair.connect(QpType::RC).0);
        let first = pair.a.fill((0, 8), 1);
        pair.a.post(qps[0], write(pair, 1, SendFlags::SIGNALED));
        pair.a.post(qps[1], pair.a.request(2, WrOpcode::Write, (8, 8), pair.b.target(0)));
        pair.let_pass(4 * MILLISECOND);
        assert_eq!((ids(&pair.a), pair.b.bytes((0, 8))), (vec![2, 1], first));
    });
}

#[test]
fn random_work_keeps_each_queues_order_and_loses_nothing() {
    for wire in [Wire::Local, Wire::Remote, Wire::Rough { seed: 1 }] {
        for seed in 0..10 {
            let (mut pair, mut random) = (strict(wire, seed), Random(seed));
            let qps = [(); 3].map(|()| pair.connect(QpType::RC));
            // By side, QP, and whether it is a receive: how many were posted, and how many polled.
            let mut counts = [[[(0, 0); 2]; 3]; 2];
            let mut out_of_turn = 0;
            for step in 0..=600 {
                let (from, index) = (random.below(2), random.below(3));
                let (sides, ends) = ([&pair.a, &pair.b], <[Qpn; 2]>::from(qps[index]));
                let opcode = [WrOpcode::Send, WrOpcode::Write, WrOpcode::Read][random.below(3)];
                let mut next_id = |side: usize, queue: usize| {
                    counts[side][index][queue].0 += 1;
                    step << 8 | (index * 2 + queue) as u64
                };
                if opcode == WrOpcode::Send {
                    sides[1 - from].post_recv(ends[1 - from], next_id(1 - from, 1), (0, 5000));
                }
                let (range, target) = ((0, random.below(5000)), sides[1 - from].target(0));
                let request = sides[from].request(next_id(from, 0), opcode, range, target);
                sides[from].post(ends[from], request);
                match random.below(8) {
                    _ if step == 600 => pair.settle(),
                    0 => _ = sides[from].engine().hurry(),
                    1 => pair.let_pass(MILLISECOND * random.below(20) as u32),
                    _ => continue,
                }
                for (side, counts) in [&pair.a, &pair.b].into_iter().zip(&mut counts) {
                    let polled = ids(side);
                    out_of_turn += usize::from(!polled.is_sorted());
                    for queue in 0..6 {
                        let own: Vec<_> = polled.iter().filter(|id| **id as u8 == queue).collect();
                        assert!(own.is_sorted());
                        counts[usize::from(queue / 2)][usize::from(queue % 2)].1 += own.len();
                    }
                }
            }
            assert!(
                counts
                    .as_flattened()
                    .as_flattened()
                    .iter()
                    .all(|(posted, polled)| posted == polled)
            );
            assert!(out_of_turn > 0);
        }
    }
}
