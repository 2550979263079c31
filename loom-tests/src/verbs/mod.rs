//! The objects of verbs.

mod host;
mod rig;
mod tables;

use softcm_abi::WrOpcode;
use softcm_verbs::{Error, KeyId, Syndrome, Target};

use self::rig::Rig;
use crate::model::{Ending, Model, spawn};

pub(crate) const MODELS: &[&[Model]] = &[RACES, tables::MODELS];

const RACES: &[Model] = &[
    Model::new("cq-event-vs-destroy", 2, cq_event_vs_destroy),
    Model::new("arm-vs-completion", 3, arm_vs_completion),
    Model::new("dereg-vs-write-packet", 2, dereg_vs_write_packet),
    Model::new("dereg-vs-direct-write", 3, dereg_vs_direct_write),
    Model::new("early-timers-vs-refusal", 2, early_timers_vs_refusal),
];

/// An event is fetched and acknowledged before its CQ is gone, or never fetched.
fn cq_event_vs_destroy() -> Ending {
    let rig = Rig::new();
    rig.device.lock().arm_cq(rig.cq, false).unwrap();

    let receiving = spawn(&rig, |rig| rig.receive_send());
    let reader = spawn(&rig, |rig| {
        let fetched = rig.device.lock().take_cq_event(rig.channel);
        if let Ok((cq, _)) = fetched {
            rig.log.note("used");
            rig.device.ack_cq_events(cq, 1);
        }
    });
    rig.device.destroy_qp(rig.qp).unwrap();
    rig.device.destroy_cq(rig.cq).unwrap();
    rig.log.note("destroyed");
    receiving.join();
    reader.join();

    assert!(!rig.descriptor.is_readable(), "the channel is readable for a CQ that is gone");
    assert_eq!(rig.device.lock().take_cq_event(rig.channel), Err(Error::Empty));
    match rig.log.notes()[..] {
        ["destroyed"] => "no event was fetched",
        ["used", "destroyed"] => "destruction waited for the acknowledgement",
        ref notes => panic!("the CQ was {notes:?}"),
    }
}

/// A program that arms, polls without the lock and then sleeps misses no completion.
fn arm_vs_completion() -> Ending {
    let rig = Rig::new();

    let receiving = spawn(&rig, |rig| rig.receive_send());
    rig.device.lock().arm_cq(rig.cq, false).unwrap();
    let polled = !rig.backlog.is_empty() && rig.device.lock().poll_cq(rig.cq, 1, drop) == Ok(1);
    receiving.join();

    match (polled, rig.descriptor.is_readable()) {
        (true, false) => "it completed before the arming",
        (true, true) => "it completed before the poll",
        (false, true) => "it woke the sleeper",
        (false, false) => panic!("the program sleeps on a completion"),
    }
}

fn deregister_and_reuse(rig: &Rig) {
    rig.device.lock().deregister(KeyId::of(rig.key)).unwrap();
    rig.exposed.buffers[0].reuse();
}

/// A write comes through the ring, and is carried out by the memory's own process.
fn dereg_vs_write_packet() -> Ending {
    let rig = Rig::new();

    let receiving = spawn(&rig, |rig| rig.receive_write());
    deregister_and_reuse(&rig);
    receiving.join();

    match rig.device.lock().host().answers[..] {
        [Some(Syndrome::Ack)] => "the write landed first",
        [Some(Syndrome::AccessError)] => "the write was refused",
        ref answers => panic!("the peer was told {answers:?}"),
    }
}

/// A peer writes twice by itself, and may be stopped at any point outside the kernel.
fn dereg_vs_direct_write() -> Ending {
    let rig = Rig::new();

    let writing = spawn(&rig, |rig| [(); 2].map(|()| rig.write_from_peer()));
    deregister_and_reuse(&rig);
    let landed = writing.join();

    match landed {
        [true, true] => "both landed first",
        [true, false] => "one landed first",
        [false, false] => "both were refused",
        [false, true] => panic!("a withdrawn key came back"),
    }
}

/// The timers are run early while a QP starts one. The host must be asked to run them again.
fn early_timers_vs_refusal() -> Ending {
    let rig = Rig::new();
    rig.make_ready_to_send();
    rig.post(WrOpcode::Send, Target::None).unwrap();

    let refusing = spawn(&rig, |rig| rig.receive_not_ready());
    let mut engine = rig.device.lock();
    let was_asked = std::mem::take(&mut engine.host().wants_timers_run);
    engine.run_timers();
    drop(engine);
    refusing.join();

    assert!(rig.device.lock().host().wants_timers_run, "nobody will run the QP's timer");
    if was_asked { "the timer had been started" } else { "the timer was started afterwards" }
}
