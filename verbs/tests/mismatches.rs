//! Two ends that do not agree. A local route, with packets or with copies, fails as a wire does.

use softcm_verbs_rig::*;

fn with_mtu(mtu: Mtu) -> ibv_qp_attr {
    ibv_qp_attr { path_mtu: mtu as u32, ..usual_attributes() }
}

fn copy(pair: &Pair, qp: Qpn, opcode: WrOpcode, length: usize) {
    pair.show_published();
    pair.a.post(qp, pair.a.request(1, opcode, (0, length), pair.b.target(0)));
}

fn psns(pair: &Pair, (qa, qb): (Qpn, Qpn)) -> [u32; 2] {
    pair.show_published();
    let sent = pair.a.engine().query_qp(qa).unwrap().sq_psn;
    let received = pair.b.engine().query_qp(qb).unwrap().rq_psn;
    [sent, received].map(|psn| psn.wrapping_sub(FIRST_PSN) & 0xff_ffff)
}

#[test]
fn path_mtus_that_differ_fail_what_is_longer_than_the_smaller() {
    for (near, own) in [(Mtu::B256, Mtu::B1024), (Mtu::B1024, Mtu::B256)] {
        on_sound_wires(|pair| {
            let (qa, _) = pair.connect_unlike(QpType::RC, with_mtu(near), with_mtu(own));
            for (length, status) in [(256, Success), (257, RemInvReqErr)] {
                copy(pair, qa, WrOpcode::Write, length);
                pair.settle();
                assert_eq!(pair.a.outcomes(), [(1, status)]);
            }
            assert_eq!(pair.a.send_failures(), [SendFailure::PeerFoundInvalid]);
            assert_eq!(pair.b.request_failures(), [RequestFailure::MtuMismatch { own }]);
        });
    }
}

#[test]
fn a_send_of_the_wrong_mtu_ends_the_receive_that_it_took() {
    on_sound_wires(|pair| {
        let (qa, qb) = pair.connect_unlike(QpType::RC, with_mtu(Mtu::B1024), with_mtu(Mtu::B512));
        pair.b.post_recv(qb, 2, (0, 4096));
        pair.a.send(qa, 1, (0, 3000));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, RemInvReqErr)]);
        assert_eq!((pair.b.outcomes(), pair.b.events()), (vec![(2, RemInvReqErr)], vec![]));
    });
}

#[test]
fn a_read_of_the_wrong_mtu_gets_a_bad_response() {
    on_sound_wires(|pair| {
        let (qa, _) = pair.connect_unlike(QpType::RC, with_mtu(Mtu::B1024), with_mtu(Mtu::B512));
        copy(pair, qa, WrOpcode::Read, 3000);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, BadRespErr)]);
    });
}

#[test]
fn packets_from_another_gid_are_dropped() {
    let mut pair = Pair::new(Wire::Local);
    let mut other_source = ibv_qp_attr { retry_cnt: 0, ..usual_attributes() };
    other_source.ah_attr.grh.sgid_index = 1;
    let (qa, qb) = pair.connect_unlike(QpType::RC, other_source, usual_attributes());
    copy(&pair, qa, WrOpcode::Write, 8);
    pair.settle();
    assert_eq!(pair.a.send_failures(), [SendFailure::NoAnswer]);
    assert_eq!(pair.b.request_failures(), [RequestFailure::GidMismatch]);
    assert_eq!(pair.b.state(qb), QpState::Rts);
}

#[test]
fn gids_of_two_families_make_no_path() {
    let (ipv4, link_local) = (gid(0), "fe80::1".parse().unwrap());
    assert_eq!(Path::check_families(link_local, ipv4), Err(Error::GidFamiliesDiffer));
    assert_eq!(Path::check_families(ipv4, link_local), Err(Error::GidFamiliesDiffer));
    assert_eq!(Path::check_families(ipv4, gid(1)), Ok(()));
}

#[test]
fn a_responder_that_names_another_qp_receives_and_its_answer_is_lost() {
    for (service, status) in [(QpType::RC, RetryExcErr), (QpType::UC, Success)] {
        on_sound_wires(|pair| {
            let Pair { a, b, .. } = &*pair;
            let [qa, other] = [(); 2].map(|()| a.create_qp(service, None));
            let qb = b.create_qp(service, None);
            a.start_qp(qa, service, qb, usual_attributes());
            b.start_qp(qb, service, other, usual_attributes());
            [2, 3].into_iter().for_each(|wr_id| b.post_recv(qb, wr_id, (0, 60_000)));
            a.send(qa, 1, (0, 3000));
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(1, status)]);
            assert_eq!(pair.b.outcomes(), [(2, Success)]);
        });
    }
}

#[test]
fn a_read_needs_depth_at_both_ends() {
    on_sound_wires(|pair| {
        let none = ibv_qp_attr { max_rd_atomic: 0, ..usual_attributes() };
        let (qa, _) = pair.connect_with(QpType::RC, none);
        copy(pair, qa, WrOpcode::Write, 8);
        copy(pair, qa, WrOpcode::Read, 8);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success)], "the read waits for ever");

        let none = ibv_qp_attr { max_dest_rd_atomic: 0, ..usual_attributes() };
        let (qa, _) = pair.connect_with(QpType::RC, none);
        copy(pair, qa, WrOpcode::Read, 8);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, RemInvReqErr)]);
        assert_eq!(pair.b.request_failures(), [RequestFailure::NoReadResources]);
    });
}

#[test]
fn sequence_numbers_count_packets_of_the_path_mtu_however_the_bytes_went() {
    on_sound_wires(|pair| {
        let qps @ (qa, qb) = pair.connect(QpType::RC);
        let mut expected = 0;
        // More runs of copies than a header can number.
        for _ in 0..40 {
            for (opcode, length, packets) in [
                (WrOpcode::Write, 1025, 2),
                (WrOpcode::Read, 20_000, 20),
                (WrOpcode::Send, 0, 1),
                (WrOpcode::Send, 17_000, 17),
            ] {
                pair.b.post_recv(qb, 2, (0, length.max(17_000)));
                copy(pair, qa, opcode, length);
                pair.settle();
                expected += packets;
                assert_eq!(pair.a.outcomes(), [(1, Success)]);
                assert_eq!(psns(pair, qps), [expected; 2]);
            }
        }
        assert_eq!(pair.a.engine().host().copies, if pair.wire == Wire::Local { 80 } else { 0 });
    });
}

#[test]
fn copies_stop_when_only_one_end_starts_its_numbers_again() {
    for is_requester in [false, true] {
        let mut pair = Pair::new(Wire::Local);
        let (qa, qb) = pair.connect(QpType::RC);
        (0..3).for_each(|_| copy(&pair, qa, WrOpcode::Write, 8));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success); 3]);
        let (side, qp, peer) = if is_requester { (&pair.a, qa, qb) } else { (&pair.b, qb, qa) };
        side.move_to(qp, QpState::Reset);
        side.start_qp(qp, QpType::RC, peer, usual_attributes());
        copy(&pair, qa, WrOpcode::Write, 8);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, RetryExcErr)]);
    }
}

#[test]
fn with_no_timer_new_work_brings_a_retry_of_what_was_lost() {
    let mut pair = Pair::new(Wire::Local);
    let [qa, qb] = [&pair.a, &pair.b].map(|side| side.create_qp(QpType::RC, None));
    pair.a.start_qp(qa, QpType::RC, qb, ibv_qp_attr { timeout: 0, ..usual_attributes() });
    pair.a.send(qa, 1, (0, 8));
    pair.settle();
    assert_eq!((pair.a.outcomes(), psns(&pair, (qa, qb))[0]), (vec![], 1));

    pair.b.start_qp(qb, QpType::RC, qa, usual_attributes());
    [1, 2].into_iter().for_each(|wr_id| pair.b.post_recv(qb, wr_id, (0, 8)));
    pair.a.send(qa, 2, (0, 8));
    pair.settle();
    assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success)]);
}

#[test]
fn copies_begin_again_when_both_ends_start_again() {
    let mut pair = Pair::new(Wire::Local);
    let (qa, qb) = pair.connect(QpType::RC);
    for (side, qp, peer) in [(&pair.a, qa, qb), (&pair.b, qb, qa)] {
        side.move_to(qp, QpState::Reset);
        side.start_qp(qp, QpType::RC, peer, usual_attributes());
    }
    for _ in 0..3 {
        copy(&pair, qa, WrOpcode::Write, 8);
        pair.settle();
    }
    assert_eq!(pair.a.outcomes(), [(1, Success); 3]);
    assert_eq!(pair.a.engine().host().copies, 2);
    assert_eq!(psns(&pair, (qa, qb)), [3; 2]);
}

#[test]
fn a_read_that_waits_for_its_turn_has_taken_no_number() {
    on_sound_wires(|pair| {
        let attributes = ibv_qp_attr { max_rd_atomic: 2, timeout: 0, ..usual_attributes() };
        let (qa, qb) = pair.connect_with(QpType::RC, attributes);
        pair.b.move_to(qb, QpState::Err);
        (0..3).for_each(|_| copy(pair, qa, WrOpcode::Read, 8));
        pair.run_for(std::time::Duration::from_millis(1));
        assert_eq!(psns(pair, (qa, qb))[0], 2);
    });
}
