//! Faults that act on work in flight: late, lost, and acknowledged late.

use softcm_verbs_rig::*;

const LATE: Duration = Duration::from_millis(100);
const MARGIN: Duration = Duration::from_millis(5);

/// Runs a test on both sound wires, with both cards.
fn everywhere(test: impl Fn(&mut Pair)) {
    for (wire, card) in [Wire::Local, Wire::Remote]
        .into_iter()
        .flat_map(|wire| [(wire, Card::DEFAULT), (wire, Card::STRICT)])
    {
        println!("on {wire:?}, strict: {}", card == Card::STRICT);
        test(&mut Pair::with_card(wire, card));
    }
}

/// Posts writes 1 to 3, each of its own word, with the fault on the second.
fn post_three(pair: &Pair, qp: Qpn, fault: WorkFault) {
    pair.a.fill((0, 32), 1);
    for wr_id in 1..=3 {
        let offset = 8 * wr_id as usize;
        let request = pair.a.request(wr_id, WrOpcode::Write, (offset, 8), pair.b.target(offset));
        match wr_id {
            2 => pair.a.engine().post_faulty_send(qp, request, fault).unwrap(),
            _ => pair.a.post(qp, request),
        }
    }
}

fn arrived(pair: &Pair) -> [bool; 3] {
    [8, 16, 24].map(|offset| pair.b.word(offset) != 0)
}

#[test]
fn a_late_request_holds_up_those_behind_it_and_no_other_qp() {
    everywhere(|pair| {
        let [(qa, _), (other, _)] = [(); 2].map(|()| pair.connect(QpType::RC));
        post_three(pair, qa, WorkFault::Late(LATE));
        pair.let_pass(MARGIN);
        pair.a.post(other, pair.a.request(9, WrOpcode::Write, (0, 8), pair.b.target(0)));
        pair.let_pass(LATE - 2 * MARGIN);
        let mut done = pair.a.outcomes();
        done.sort_by_key(|(wr_id, _)| *wr_id);
        assert_eq!((arrived(pair), done), ([true, false, false], vec![(1, Success), (9, Success)]));
        pair.let_pass(3 * MARGIN);
        assert_eq!(
            (arrived(pair), pair.a.outcomes()),
            ([true; 3], vec![(2, Success), (3, Success)])
        );
    });
}

#[test]
fn requests_that_wait_take_up_room_and_are_flushed() {
    for fault in [WorkFault::Late(LATE), WorkFault::Lost, WorkFault::LateAck(LATE)] {
        everywhere(|pair| {
            let (qa, _) = pair.connect(QpType::RC);
            post_three(pair, qa, fault);
            pair.let_pass(MARGIN);
            assert_eq!(pair.a.outcomes(), [(1, Success)]);
            let room = pair.a.engine().send_room(qa).unwrap();
            assert!(room.check(252).is_ok() && room.check(253).is_err());
            pair.a.move_to(qa, QpState::Err);
            pair.settle();
            assert_eq!(pair.a.outcomes(), [(2, WrFlushErr), (3, WrFlushErr)]);
        });
    }
}

#[test]
fn a_lost_request_uses_up_its_retries() {
    everywhere(|pair| {
        let attributes = ibv_qp_attr { retry_cnt: 2, ..usual_attributes() };
        let (qa, qb) = pair.connect_with(QpType::RC, attributes);
        post_three(pair, qa, WorkFault::Lost);
        pair.let_pass(3 * TIMEOUT - MARGIN);
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
        pair.settle();
        assert!(pair.now() < 3 * TIMEOUT + MARGIN);
        assert_eq!(pair.a.outcomes(), [(2, RetryExcErr), (3, WrFlushErr)]);
        assert_eq!(pair.a.send_failures(), [SendFailure::Lost, SendFailure::Flushed]);
        assert_eq!((arrived(pair), pair.b.state(qb)), ([true, false, false], QpState::Rts));
    });
}

#[test]
fn an_unreliable_request_is_lost_in_silence() {
    everywhere(|pair| {
        let (qa, _) = pair.connect(QpType::UC);
        post_three(pair, qa, WorkFault::Lost);
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success), (2, Success), (3, Success)]);
        assert_eq!(arrived(pair), [true, false, true]);
    });
}

#[test]
fn a_late_acknowledgement_lets_the_data_and_a_reply_through() {
    everywhere(|pair| {
        let (qa, qb) = pair.connect(QpType::RC);
        post_three(pair, qa, WorkFault::LateAck(LATE));
        pair.let_pass(MARGIN);
        assert_eq!((arrived(pair), pair.a.outcomes()), ([true; 3], vec![(1, Success)]));
        pair.a.post_recv(qa, 9, (0, 8));
        pair.b.send(qb, 0, (0, 8));
        pair.let_pass(LATE - 2 * MARGIN);
        assert_eq!(pair.a.outcomes(), [(9, Success)]);
        pair.let_pass(4 * MARGIN);
        assert_eq!(pair.a.outcomes(), [(2, Success), (3, Success)]);
    });
}

#[test]
fn a_reads_late_response_lands_late_even_where_it_could_be_copied() {
    everywhere(|pair| {
        let (qa, _) = pair.connect(QpType::RC);
        pair.show_published();
        let bytes = pair.b.fill((0, 1500), 1);
        for (wr_id, late) in [(1, LATE), (2, 2 * LATE)] {
            let read = pair.a.request(wr_id, WrOpcode::Read, (0, 1500), pair.b.target(0));
            pair.a.engine().post_faulty_send(qa, read, WorkFault::LateAck(late)).unwrap();
        }
        pair.let_pass(LATE - MARGIN);
        assert!(pair.a.is_untouched());
        pair.let_pass(LATE / 2);
        assert_eq!((pair.a.outcomes(), pair.a.bytes((0, 1500))), (vec![(1, Success)], bytes));
        pair.settle();
        assert_eq!(pair.a.outcomes(), [(2, Success)]);
    });
}
