//! What only a network brings: a window, loss, and packets that no sound peer would send.

use softcm_verbs_rig::*;

fn write(pair: &Pair, qp: Qpn, length: usize) {
    pair.a.post(qp, pair.a.request(1, WrOpcode::Write, (0, length), pair.b.target(0)));
}

/// The most packets that either side sends without hearing from the other.
fn longest_burst(pair: &mut Pair) -> usize {
    let mut longest = 0;
    for from in [0, 1].into_iter().cycle().take(10_000) {
        longest = longest.max([&pair.a, &pair.b][from].engine().host().sent.len());
        pair.carry(from);
    }
    longest
}

#[test]
fn all_qps_to_one_host_share_its_window() {
    for (opcode, qps) in
        [WrOpcode::Write, WrOpcode::Read].into_iter().flat_map(|it| [(it, 1), (it, 40)])
    {
        let mut pair = Pair::new(Wire::Remote);
        for side in [&pair.a, &pair.b] {
            side.engine().host().capacity = usize::MAX;
        }
        for _ in 0..qps {
            let (qa, _) = pair.connect(QpType::RC);
            pair.a.post(qa, pair.a.request(1, opcode, (0, 200_000), pair.b.target(0)));
        }
        let (burst, window) = (longest_burst(&mut pair), usize::from(WINDOW));
        assert_eq!(burst, window, "for {qps} of {opcode:?}");
        assert_eq!(pair.a.outcomes(), vec![(1, Success); qps]);
    }
}

#[test]
fn a_qp_whose_peer_has_gone_holds_up_others_only_briefly() {
    for timeout in [0, 17] {
        let mut pair = Pair::new(Wire::Remote);
        let attributes = ibv_qp_attr { timeout, ..usual_attributes() };
        let [(stuck, gone), (sound, _)] =
            [(); 2].map(|()| pair.connect_with(QpType::RC, attributes));
        pair.b.device.destroy_qp(gone).unwrap();
        write(&pair, stuck, 100_000);
        write(&pair, sound, 100_000);
        pair.run_for(Duration::from_millis(10));
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
    }
}

#[test]
fn a_destroyed_qps_share_goes_to_the_next_in_turn() {
    let mut pair = Pair::new(Wire::Remote);
    let [(first, _), (second, _)] = [(); 2].map(|()| pair.connect(QpType::RC));
    write(&pair, first, 100_000);
    write(&pair, second, 8);
    assert_eq!(pair.a.take_sent().len(), WINDOW.into());
    pair.a.device.destroy_qp(first).unwrap();
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), [(1, Success)]);
}

#[test]
fn a_short_message_does_not_wait_for_a_long_one_to_end() {
    let mut pair = Pair::new(Wire::Remote);
    let [(long, _), (short, _)] = [(); 2].map(|()| pair.connect(QpType::RC));
    write(&pair, long, 100_000);
    write(&pair, short, 8);
    pair.settle();
    assert_eq!(pair.a.completions()[0].qp_num, short.0);
}

#[test]
fn a_gap_is_reported_once_and_mended_without_a_timer() {
    let mut pair = Pair::new(Wire::Remote);
    let (qa, _) = pair.connect(QpType::RC);
    write(&pair, qa, 8 * 1024);
    let mut packets = pair.a.take_sent();
    let lost = packets.remove(2);
    pair.b.receive(&packets);
    let answers = pair.b.take_sent();
    let [Packet { header, .. }] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!((header.syndrome, header.psn), (0x60, lost.header.psn));
    pair.a.receive(&answers);
    pair.run_for(Duration::ZERO);
    assert_eq!(pair.a.outcomes(), [(1, Success)]);
    assert_eq!(pair.a.incidents(), [Incident::Retransmission]);
}

#[test]
fn a_lost_tail_is_probed_for_early_and_at_no_cost_to_the_retry_count() {
    let mut pair = Pair::new(Wire::Remote);
    let (qa, _) = pair.connect_with(QpType::RC, ibv_qp_attr { retry_cnt: 0, ..usual_attributes() });
    for _ in 0..2 {
        let start = pair.now();
        write(&pair, qa, 8 * 1024);
        pair.is_cut = true;
        pair.run_for(Duration::from_millis(100));
        pair.is_cut = false;
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
        assert!(pair.now() - start < TIMEOUT / 2);
    }
}

#[test]
fn a_cut_wire_fails_work_after_every_retry_and_carries_little_meanwhile() {
    let mut pair = Pair::new(Wire::Remote);
    let (qa, _) = pair.connect_with(QpType::RC, ibv_qp_attr { retry_cnt: 3, ..usual_attributes() });
    pair.is_cut = true;
    write(&pair, qa, 100_000);
    pair.settle();
    assert_eq!((pair.a.outcomes(), pair.now()), (vec![(1, RetryExcErr)], 4 * TIMEOUT));
    assert_eq!(pair.a.incidents(), [Incident::Retransmission; 6 + 3]);
}

#[test]
fn a_repeated_send_is_acknowledged_and_not_received_again() {
    let pair = Pair::new(Wire::Remote);
    let (qa, qb) = pair.connect(QpType::RC);
    (1..3).for_each(|id| pair.b.post_recv(qb, id, (0, 8)));
    pair.a.send(qa, 0, (0, 8));
    let packets = pair.a.take_sent();
    for _ in 0..2 {
        pair.b.receive(&packets);
        pair.a.receive(&pair.b.take_sent());
    }
    assert_eq!((pair.a.outcomes(), pair.b.outcomes()), (vec![(0, Success)], vec![(1, Success)]));
    assert_eq!(pair.b.incidents(), [Incident::Duplicate]);
    assert_eq!(pair.a.incidents(), [Incident::StrayResponse]);
}

#[test]
fn a_packet_from_another_host_or_for_another_service_finds_no_qp() {
    let pair = Pair::new(Wire::Remote);
    let (qa, _) = pair.connect(QpType::RC);
    pair.a.fill((0, 8), 1);
    write(&pair, qa, 8);
    let Packet { header, payload } = pair.a.take_sent().remove(0);
    for (from, header) in [
        (Route::Remote { host: 1, window: WINDOW }, header),
        (REMOTE, Header { service: QpType::UC.0, ..header }),
        (REMOTE, Header { dest_qp: 0xff_fffe, ..header }),
    ] {
        assert!(!pair.b.engine().receive(from, &header, &payload));
    }
    assert!(pair.b.is_untouched() && pair.b.take_sent().is_empty());
}

#[test]
fn a_write_whose_packets_do_not_add_up_is_an_invalid_request() {
    let changes: [fn(&mut Vec<Packet>); 6] = [
        |packets| packets[0].header.length = 1024,
        |packets| packets[0].payload.truncate(1000),
        |packets| packets[0].header.flags = 0,
        |packets| packets[1].payload.resize(1024, 1),
        |packets| packets[1].header.flags |= Flags::FIRST.bits(),
        |packets| packets[1].header.op = Op::Send as u8,
    ];
    for change in changes {
        let mut pair = Pair::new(Wire::Remote);
        let (qa, _) = pair.connect(QpType::RC);
        write(&pair, qa, 1500);
        let mut packets = pair.a.take_sent();
        change(&mut packets);
        pair.b.receive(&packets);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, RemInvReqErr)]);
        assert_eq!(pair.b.bytes((1024, 1024)), [0; 1024]);
    }
}

#[test]
fn a_response_of_the_wrong_size_is_a_bad_response() {
    let mut pair = Pair::new(Wire::Remote);
    let (qa, _) = pair.connect(QpType::RC);
    pair.a.post(qa, pair.a.request(1, WrOpcode::Read, (0, 8), pair.b.target(0)));
    pair.carry(0);
    let mut responses = pair.b.take_sent();
    responses[0].payload.resize(12, 1);
    pair.a.receive(&responses);
    assert_eq!(pair.a.outcomes(), [(1, BadRespErr)]);
    assert!(pair.a.is_untouched());
}

fn damage(packet: &mut Packet, random: &mut Random) {
    let Packet { header, payload } = packet;
    let mut near = |value: u64| match random.below(4) {
        0 => value ^ 1 << random.below(64),
        1 => u64::MAX - random.below(2000) as u64,
        _ => value.wrapping_add(random.below(40) as u64).wrapping_sub(20),
    };
    match near(1000) % 8 {
        0 => header.op = near(20) as u8 % 12,
        1 => header.flags = near(header.flags.into()) as u8,
        2 => header.syndrome = near(0x50) as u8,
        3 => header.psn = Psn::new(near(header.psn.get().into()) as u32),
        4 => header.length = near(header.length.into()) as u32,
        5 => header.address = near(header.address),
        6 => header.key = near(header.key.into()) as u32,
        _ => payload.resize(near(payload.len() as u64) as usize % 5000, 1),
    }
}

#[test]
fn damaged_packets_touch_nothing_outside_a_region_and_all_work_completes() {
    const REGION: (usize, usize) = (4096, 12_000);
    for seed in 0..600 {
        let (mut pair, mut random) = (Pair::new(Wire::Remote), Random(seed));
        for side in [&mut pair.a, &mut pair.b] {
            side.engine().deregister(KeyId::of(side.key)).unwrap();
            side.key = side.register(REGION.0, REGION.1, EVERYTHING);
            side.fill(REGION, seed);
        }
        let limited = ibv_qp_attr { rnr_retry: 3, ..usual_attributes() };
        let (qa, qb) = pair.connect_with(QpType::RC, limited);
        let Pair { a, b, .. } = &pair;
        let (whole, word) = (REGION, (REGION.0, 8));
        b.post_recv(qb, 0, whole);
        let mut work = vec![
            a.request(0, WrOpcode::Send, whole, Target::None),
            a.request(0, WrOpcode::Write, whole, b.target(REGION.0)),
            a.request(0, WrOpcode::Read, whole, b.target(REGION.0)),
            a.request(0, WrOpcode::FetchAdd, word, b.atomic_target(REGION.0, 1, 0)),
        ];
        while !work.is_empty() {
            a.post(qa, work.remove(random.below(work.len())));
        }
        for from in [0, 1].into_iter().cycle().take(20) {
            for packet in &mut [&pair.a, &pair.b][from].engine().host().sent {
                if random.below(10) == 0 {
                    damage(packet, &mut random);
                }
            }
            pair.carry(from);
        }
        pair.settle();
        assert_eq!(pair.a.completions().len(), 4, "seed {seed}");
        for side in [&pair.a, &pair.b] {
            side.engine().host().memory[REGION.0..][..REGION.1].fill(0);
            assert!(side.is_untouched(), "seed {seed}");
        }
    }
}
