//! A host keeps only its earliest deadline. So a run of the timers must ask again for each later one.

use softcm_verbs_rig::*;

#[test]
fn delayed_work_ends_although_the_timers_are_run_early() {
    let late = WorkFault::Late(Duration::from_millis(100));
    for (card, fault) in [(Card::STRICT, None), (Card::DEFAULT, Some(late))] {
        let mut pair = Pair::with_card(Wire::Local, card);
        let (qp, _) = pair.connect(QpType::RC);
        let request = pair.a.request(1, WrOpcode::Write, (0, 8), pair.b.target(0));
        match fault {
            Some(fault) => pair.a.engine().post_faulty_send(qp, request, fault).unwrap(),
            None => pair.a.post(qp, request),
        }

        let mut engine = pair.a.engine();
        let deadline = engine.host().wake.take().expect("the host was not told of the delay");
        engine.run_timers();
        assert_eq!(engine.host().wake, Some(deadline));
        drop(engine);

        pair.settle();
        assert_eq!(pair.a.outcomes(), [(1, Success)]);
    }
}
