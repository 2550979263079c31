//! A card's limits and optional verbs are enforced as it advertises them.

use softcm_verbs_rig::*;

fn side_with(card: Card) -> Side {
    Side::with_card(0, Route::Local(1), card)
}

fn create_qp(side: &Side, cap: ibv_qp_cap) -> Result<ibv_qp_cap> {
    let (service, pd, send_cq, recv_cq) = (QpType::RC, side.pd, side.cq, side.cq);
    let spec =
        QpSpec { service, pd, send_cq, recv_cq, srq: None, cap, signal_all: false, cookie: 0 };
    side.engine().create_qp(spec).map(|(_, cap)| cap)
}

#[test]
fn sizes_are_exact_or_are_rounded_up_to_no_more_than_the_limit() {
    let wanted = ibv_qp_cap { max_send_wr: 5000, max_send_sge: 13, ..Default::default() };
    let sizes = |card| {
        let cap = create_qp(&side_with(card), wanted).unwrap();
        (cap.max_send_wr, cap.max_inline_data)
    };
    assert_eq!(sizes(Card::DEFAULT), (8191, 208));
    assert_eq!(sizes(Card::STRICT), (5000, 0));
    assert_eq!(sizes(Card { rounds_queues_up: true, ..Card::STRICT }), (8190, 101));
}

#[test]
fn a_size_above_the_limit_is_refused_by_name() {
    let side = side_with(Card::STRICT);
    let none = ibv_qp_cap::default();
    for (name, cap) in [
        ("max_send_wr", ibv_qp_cap { max_send_wr: 8191, ..none }),
        ("max_recv_sge", ibv_qp_cap { max_recv_sge: 14, ..none }),
        ("max_inline_data", ibv_qp_cap { max_inline_data: 102, ..none }),
    ] {
        let refusal = create_qp(&side, cap).map(drop);
        assert!(matches!(refusal, Err(Error::OutOfRange { field, .. }) if field == name), "{name}");
    }
}

#[test]
fn the_strict_card_lacks_the_optional_verbs() {
    let side = side_with(Card::STRICT);
    let mut engine = side.engine();
    let sizes = ibv_srq_attr { max_wr: 4, max_sge: 1, srq_limit: 1 };
    let (srq, _) = engine.create_srq(side.pd, sizes, 0).unwrap();
    assert_eq!(engine.modify_srq(srq, sizes, SrqMask::LIMIT.bits()), Ok(()));
    for outcome in [
        engine.resize_cq(side.cq, 8).map(drop),
        engine.region(KeyId::of(side.key)).map(drop),
        engine.modify_srq(srq, sizes, SrqMask::MAX_WR.bits()),
    ] {
        assert!(matches!(outcome, Err(Error::Unsupported(_))), "{outcome:?}");
    }
    let advertised = Card::STRICT.attributes(0);
    assert_eq!(advertised.orig_attr.device_cap_flags & DeviceCaps::SRQ_RESIZE.bits(), 0);
    assert_eq!(advertised.device_cap_flags_ex & FLUSH_AND_ATOMIC_WRITE_CAPS, 0);
    assert!(!Card::STRICT.operations(QpType::RC).contains(SendOps::FLUSH));
}

#[test]
fn regions_and_windows_have_limits_of_their_own() {
    let most = MEMORY as u64;
    let side =
        side_with(Card { max_regions: 2, max_windows: 1, max_region_size: most, ..Card::DEFAULT });
    let register = |length| {
        // SAFETY: the test host takes an address for an index into its own vector.
        let span = unsafe { Span::new(BASE, length) };
        side.engine().register(RegionSpec { pd: side.pd, span, iova: BASE, access: 0 })
    };
    assert_eq!(register(most + 1), Err(Error::RegionTooLong { length: most + 1, limit: most }));
    for _ in 0..2 {
        let region = register(1).unwrap();
        assert_eq!(register(1), Err(Error::TooMany { limit: 2 }));
        let mut engine = side.engine();
        let window = engine.alloc_window(side.pd, MwType::One).unwrap();
        assert_eq!(engine.alloc_window(side.pd, MwType::One), Err(Error::TooMany { limit: 1 }));
        engine.dealloc_window(KeyId::of(window)).unwrap();
        engine.deregister(KeyId::of(region)).unwrap();
    }
}

#[test]
fn requests_beyond_the_card_are_refused_or_fail() {
    let card = Card { max_read_sge: 1, max_message: 100, has_atomics: false, ..Card::DEFAULT };
    let mut pair = Pair::with_card(Wire::Local, card);
    let (qa, _) = pair.connect(QpType::RC);
    let post = |opcode, lengths: &[usize]| {
        let list = lengths.iter().map(|length| pair.a.element(0, *length)).collect();
        let request = pair.a.request(1, opcode, (0, 0), pair.b.target(0));
        pair.a.engine().post_send(qa, SendRequest { data: SendData::Registered(list), ..request })
    };
    assert!(matches!(post(WrOpcode::Read, &[1, 1]), Err(Error::OutOfRange { most: 1, .. })));
    assert_eq!(post(WrOpcode::Write, &[50, 51]), Err(Error::TooLong { length: 101, limit: 100 }));
    assert_eq!(post(WrOpcode::Write, &[50, 50]), Ok(()));
    pair.a.post(qa, pair.a.request(2, WrOpcode::FetchAdd, (0, 8), pair.b.atomic_target(0, 1, 0)));
    pair.settle();
    assert_eq!(pair.a.outcomes(), [(1, Success), (2, LocQpOpErr)]);
    assert_eq!(pair.a.send_failures(), [SendFailure::NotSupported(WrOpcode::FetchAdd)]);
}

#[test]
fn a_card_comes_through_its_variable_whole() {
    for card in [Card::DEFAULT, Card { seed: u64::MAX, mtu: Mtu::B512, ..Card::STRICT }] {
        assert_eq!(Card::from_variable(&card.to_variable()), Some(card));
    }
    for damaged in ["", "strict", "max_qp=0", "max_sge=33", "active_mtu=1000", "speed=1"] {
        assert_eq!(Card::from_variable(damaged), None, "{damaged}");
    }
}
