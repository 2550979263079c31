//! A loop that polls for one completion at a time gets one write with immediate data.

mod common;
use common::*;
use std::time::Duration;

/// The second side has three such writes in a CQ with a channel.
fn with_burst(test: impl Fn(&Side, softcm_verbs::ChannelId)) {
    on_sound_wires(|pair| {
        let channel = pair.b.add_channel();
        let (qa, qb) = pair.connect(QpType::Rc);
        for wr_id in 1..=3 {
            pair.b.post_recv(qb, wr_id, (0, 0));
            pair.a.post(qa, pair.a.request(0, WrOpcode::WriteWithImm, (0, 8), pair.b.target(0)));
        }
        pair.settle();
        test(&pair.b, channel);
    });
}

fn poll_one(side: &Side) -> Option<u64> {
    let mut wr_id = None;
    side.engine().poll_cq(side.cq, 1, |completion| wr_id = Some(completion.wr_id)).unwrap();
    wr_id
}

#[test]
fn an_empty_poll_lies_between_two_writes() {
    with_burst(|side, _| {
        assert_eq!([(); 6].map(|()| poll_one(side)), [Some(1), None, Some(2), None, Some(3), None]);
    });
}

#[test]
fn a_later_or_a_larger_poll_is_not_held_up() {
    with_burst(|side, _| {
        assert_eq!(poll_one(side), Some(1));
        side.engine().host().now += Duration::from_millis(1);
        assert_eq!(poll_one(side), Some(2));
        assert_eq!(side.outcomes(), [(3, Success)]);
    });
}

#[test]
fn what_was_withheld_raises_an_event_and_an_armed_cq_withholds_nothing() {
    with_burst(|side, channel| {
        let arm = || side.engine().arm_cq(side.cq, false).unwrap();
        let has_event = || side.engine().take_cq_event(channel).is_ok();
        assert_eq!([poll_one(side), poll_one(side)], [Some(1), None]);
        arm();
        assert!(has_event());
        arm();
        assert_eq!([poll_one(side), poll_one(side)], [Some(2), Some(3)]);
        assert!(!has_event());
    });
}
