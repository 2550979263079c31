use softcm_shm::alarm::{self, Waker};
use softcm_shm::wake_policy::{Rest, WakePolicy};

use crate::{Atomics, zeroed};

#[test]
fn each_waker_answers_each_request_once() {
    let (word, mut wakers) = (zeroed(1), <[Waker; 2]>::default());
    let mut answers = || wakers.each_mut().map(|waker| waker.must_wake(&word, 0));
    for _ in 0..3 {
        alarm::clear(&word, 0);
        assert_eq!((alarm::is_set(&word, 0), answers()), (false, [false; 2]));
        for _ in 0..2 {
            alarm::set(&word, 0);
            assert_eq!(
                (alarm::is_set(&word, 0), answers(), answers()),
                (true, [true; 2], [false; 2])
            );
        }
        alarm::clear(&word, 0);
    }
}

#[test]
fn an_answer_wakes_only_after_unfenced_work() {
    let (word, mut waker) = (zeroed(1), Waker::default());
    assert!(!waker.must_wake_unfenced(&word, 0));
    alarm::set(&word, 0);
    assert!(waker.must_wake_after_answer(&word, 0));
    alarm::set(&word, 0);
    assert!(!waker.must_wake_after_answer(&word, 0));
    assert_eq!([(); 2].map(|()| waker.must_wake_unfenced(&word, 0)), [true, false]);
}

fn napping() -> WakePolicy<Atomics> {
    let mut policy = WakePolicy::new(zeroed(1));
    policy.note_poll();
    assert!(policy.is_polled() && naps(&mut policy) && !policy.is_polled());
    policy
}

/// One round of the progress thread. The alarm is set exactly if it ends in sleep.
fn naps(policy: &mut WakePolicy<Atomics>) -> bool {
    policy.progress_wakes();
    assert!(!policy.is_alarm_set());
    let naps = policy.progress_rests() == Rest::Nap;
    assert_eq!(policy.is_alarm_set(), !naps);
    naps
}

#[test]
fn the_progress_thread_naps_only_while_the_program_is_busy() {
    type Step = fn(&mut WakePolicy<Atomics>);
    let (poll, busy, spin, sleep): (Step, Step, Step, Step) = (
        WakePolicy::note_poll,
        WakePolicy::note_busy,
        WakePolicy::begin_spin,
        WakePolicy::set_alarm,
    );
    let expect: Step = |policy| _ = policy.expect_event();
    // The steps, whether the alarm is then set, and whether the next rest is a nap.
    let cases: [(&[Step], bool, bool); 8] = [
        (&[], false, false),
        (&[poll], false, true),
        (&[poll, sleep], true, false),
        (&[expect, poll], true, false),
        (&[expect, busy], false, true),
        (&[sleep, spin], false, true),
        (&[spin, expect], false, true),
        (&[spin, sleep, busy, expect], true, false),
    ];
    for (index, (steps, is_set, will_nap)) in cases.into_iter().enumerate() {
        let mut policy = napping();
        steps.iter().for_each(|step| step(&mut policy));
        assert_eq!((policy.is_alarm_set(), naps(&mut policy)), (is_set, will_nap), "case {index}");
    }
}

#[test]
fn a_sleeping_progress_thread_keeps_its_alarm() {
    let mut policy = napping();
    assert!(policy.expect_event() && !naps(&mut policy));
    assert!(!policy.expect_event());
    policy.begin_spin();
    assert!(policy.is_alarm_set());
}

#[test]
fn work_that_lay_for_a_nap_stops_the_naps_for_a_thousand_rounds() {
    let mut policy = napping();
    policy.note_unpolled_work();
    let first_nap = (1..2000).find(|_| {
        policy.note_poll();
        let has_napped = naps(&mut policy);
        policy.note_unpolled_work();
        has_napped
    });
    assert_eq!(first_nap, Some(1000));
}
