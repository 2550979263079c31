//! Work that fails: which status each side sees, and that no memory is touched.

use softcm_verbs_rig::*;

/// Posts `request` and another behind it, and checks that both QPs fail.
#[track_caller]
fn assert_refused(
    pair: &mut Pair,
    (qa, qb): (Qpn, Qpn),
    request: SendRequest,
    (status, event): (WcStatus, EventType),
) {
    pair.a.fill((0, 5000), 1);
    pair.b.post_recv(qb, 3, (0, 8));
    pair.a.post(qa, request);
    pair.a.send(qa, 2, (0, 8));
    pair.settle();
    assert_eq!(pair.a.outcomes(), [(1, status), (2, WrFlushErr)]);
    assert_eq!((pair.b.outcomes(), pair.b.events()), (vec![(3, WrFlushErr)], vec![event]));
    assert_eq!([pair.a.state(qa), pair.b.state(qb)], [QpState::Err; 2]);
    assert!(pair.b.is_untouched());
}

fn one_sided(side: &Side, opcode: WrOpcode, address: u64, key: u32) -> SendRequest {
    match opcode {
        WrOpcode::FetchAdd => {
            side.request(1, opcode, (0, 8), Target::Atomic { address, key, operand: 1, compare: 0 })
        }
        _ => side.request(1, opcode, (0, 3000), Target::Memory { address, key }),
    }
}

const ONE_SIDED: [WrOpcode; 3] = [WrOpcode::Write, WrOpcode::Read, WrOpcode::FetchAdd];

#[test]
fn a_wrong_key_range_right_or_domain_is_an_access_error() {
    type AddressAndKey = fn(&Side) -> (u64, u32);
    let cases: [AddressAndKey; 7] = [
        |b| (BASE, b.key ^ 1),
        |b| (BASE, b.register(8, 8000, EVERYTHING)),
        |b| (BASE + 8000, b.register(0, 8007, EVERYTHING)),
        |b| (u64::MAX - 7, b.key),
        |b| (BASE, b.register(0, 8000, Access::LOCAL_WRITE)),
        |b| {
            b.engine().deregister(KeyId::of(b.key)).unwrap();
            (BASE, b.key)
        },
        |b| {
            let pd = b.engine().alloc_pd(b.context).unwrap();
            let region = b.engine().region(KeyId::of(b.key)).unwrap();
            b.engine()
                .reregister(KeyId::of(b.key), softcm_verbs::RegionSpec { pd, ..region })
                .unwrap();
            (BASE, b.key)
        },
    ];
    for (case, opcode) in cases.iter().flat_map(|case| ONE_SIDED.map(|opcode| (case, opcode))) {
        on_sound_wires(|pair| {
            let (qps, (address, key)) = (pair.connect(QpType::RC), case(&pair.b));
            let request = one_sided(&pair.a, opcode, address, key);
            assert_refused(pair, qps, request, (RemAccessErr, EventType::QpAccessErr));
            assert_eq!(pair.b.incidents(), [Incident::AccessError]);
        });
    }
}

#[test]
fn a_qp_that_allows_no_remote_access_calls_it_invalid() {
    for opcode in ONE_SIDED {
        on_sound_wires(|pair| {
            let closed = ibv_qp_attr { qp_access_flags: 0, ..usual_attributes() };
            let qps = pair.connect_with(QpType::RC, closed);
            let request = one_sided(&pair.a, opcode, BASE, pair.b.key);
            assert_refused(pair, qps, request, (RemInvReqErr, EventType::QpReqErr));
        });
    }
}

#[test]
fn a_bad_receive_fails_both_sides() {
    for (length, key_error, near, far) in
        [(2999, 0, RemInvReqErr, LocLenErr), (3000, 1, RemOpErr, LocProtErr)]
    {
        on_sound_wires(|pair| {
            let (qa, qb) = pair.connect(QpType::RC);
            let element = ibv_sge { lkey: pair.b.key ^ key_error, ..pair.b.element(0, length) };
            pair.b.engine().post_recv(ReceiveTarget::Qp(qb), 2, &[element], None).unwrap();
            pair.b.post_recv(qb, 3, (0, 5000));
            pair.a.fill((0, 3000), 1);
            pair.a.send(qa, 1, (0, 3000));
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, near)]);
            assert_eq!(pair.b.outcomes(), [(2, far), (3, WrFlushErr)]);
            assert_eq!(pair.b.bytes((2999, 1)), [0]);
        });
    }
}

#[test]
fn a_bad_local_key_fails_after_earlier_work_has_succeeded() {
    for opcode in [WrOpcode::Write, WrOpcode::Read] {
        on_every_wire(|pair| {
            let (qa, _) = pair.connect(QpType::RC);
            let Pair { a, b, .. } = &*pair;
            a.post(qa, a.request(1, WrOpcode::Write, (0, 5000), b.target(0)));
            let element = ibv_sge { lkey: 0, ..a.element(0, 8) };
            let data = SendData::One(element);
            let unsignalled = SendFlags::empty();
            let request = a.request(2, opcode, (0, 8), b.target(0));
            a.post(qa, SendRequest { data, flags: unsignalled, ..request });
            a.post(qa, a.request(3, WrOpcode::Write, (0, 8), b.target(0)));
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, Success), (2, LocProtErr), (3, WrFlushErr)]);
        });
    }
}

#[test]
fn the_packets_ahead_of_the_end_of_the_local_region_arrive() {
    for length in [5000, 40_000] {
        on_sound_wires(|pair| {
            let attributes = ibv_qp_attr { path_mtu: Mtu::B1024 as u32, ..usual_attributes() };
            let (qa, _) = pair.connect_with(QpType::RC, attributes);
            pair.show_published();
            let Pair { a, b, .. } = &*pair;
            let (sent, before) = (a.fill((0, length), 1), b.bytes((0, length)));
            let element = ibv_sge { lkey: a.register(0, 3000, EVERYTHING), ..a.element(0, length) };
            let request = a.request(1, WrOpcode::Write, (0, length), b.target(0));
            a.post(qa, SendRequest { data: SendData::One(element), ..request });
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, LocProtErr)]);
            assert_eq!(pair.b.bytes((0, length)), [&sent[..2048], &before[2048..]].concat());
        });
    }
}

#[test]
fn an_rnr_retry_above_seven_waits_for_ever() {
    on_sound_wires(|pair| {
        let attributes = ibv_qp_attr { rnr_retry: 8, min_rnr_timer: 1, ..usual_attributes() };
        let (qa, qb) = pair.connect_with(QpType::RC, attributes);
        pair.a.send(qa, 1, (0, 8));
        pair.run_for(Duration::from_millis(10));
        pair.b.post_recv(qb, 2, (0, 8));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
    });
}

#[test]
fn rnr_retries_run_out() {
    on_sound_wires(|pair| {
        let twice = ibv_qp_attr { rnr_retry: 2, ..usual_attributes() };
        let (qa, qb) = pair.connect_with(QpType::RC, twice);
        pair.a.send(qa, 1, (0, 8));
        pair.run_for(Duration::from_micros(2 * 640));
        assert_eq!(pair.a.outcomes(), [(1, RnrRetryExcErr)]);
        assert_eq!(pair.now(), Duration::from_micros(2 * 640));
        assert_eq!(pair.b.incidents(), [Incident::NoReceive; 3]);
        assert_eq!(pair.b.state(qb), QpState::Rts);
    });
}

#[test]
fn retries_run_out_when_the_peers_qp_has_gone() {
    for opcode in ONE_SIDED {
        on_sound_wires(|pair| {
            let (qa, qb) = pair.connect(QpType::RC);
            pair.b.device.destroy_qp(qb).unwrap();
            pair.a.post(qa, one_sided(&pair.a, opcode, BASE, pair.b.key));
            pair.a.send(qa, 2, (0, 8));
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, RetryExcErr), (2, WrFlushErr)]);
            assert_eq!(pair.now(), 8 * TIMEOUT);
        });
    }
}

#[test]
fn a_silent_local_peer_is_slow_until_it_dies() {
    let mut pair = Pair::new(Wire::Local);
    let (qa, _) = pair.connect(QpType::RC);
    pair.is_cut = true;
    pair.a.send(qa, 1, (0, 8));
    pair.settle();
    assert_eq!(pair.a.outcomes(), []);
    pair.a.engine().peer_died(Route::Local(1));
    assert_eq!(pair.a.engine().host().wake, Some(TIMEOUT));
}

#[test]
fn the_error_state_flushes_all_work_in_order_and_reset_forgets_it() {
    on_sound_wires(|pair| {
        let Pair { a, .. } = &*pair;
        for (state, expected) in [(QpState::Err, 4), (QpState::Reset, 0)] {
            let (qa, _) = pair.connect(QpType::RC);
            a.send(qa, 0, (0, 30_000));
            a.send(qa, 1, (0, 8));
            a.post_recv(qa, 2, (0, 8));
            a.move_to(qa, state);
            let _refused_after_a_reset = a.engine().post_recv(ReceiveTarget::Qp(qa), 3, &[], None);
            assert_eq!(a.outcomes(), (0..expected).map(|id| (id, WrFlushErr)).collect::<Vec<_>>());
        }
        pair.settle();
        assert_eq!(pair.a.outcomes(), []);
    });
}

#[test]
fn a_region_that_goes_in_the_middle_of_a_read_ends_it() {
    on_sound_wires(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        pair.b.engine().host().capacity = 1;
        pair.a.post(qa, pair.a.request(1, WrOpcode::Read, (0, 100_000), pair.b.target(0)));
        pair.carry(0);
        pair.b.engine().deregister(KeyId::of(pair.b.key)).unwrap();
        pair.b.fill((0, 100_000), 1);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, RemAccessErr)]);
        assert!(pair.a.is_untouched());
    });
}
