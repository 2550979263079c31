//! Completion queues and memory regions.

mod host;
mod rig;

use softcm_sync::atomic::Ordering::Relaxed;
use softcm_verbs::{Error, KeyId, Syndrome};

use self::host::WRITTEN;
pub(crate) use self::host::{Atomics, zeroed};
use self::rig::Rig;
use crate::model::{Ending, Model, spawn};

pub(crate) const MODELS: &[Model] = &[
    Model::new("cq-event-vs-destroy", 2, cq_event_vs_destroy),
    Model::new("arm-vs-completion", 3, arm_vs_completion),
    Model::new("dereg-vs-write-packet", 2, dereg_vs_write_packet),
    Model::new("dereg-vs-direct-write", 3, dereg_vs_direct_write),
];

/// What a program stores once the memory is its own again.
const REUSED: u64 = WRITTEN + 1;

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

    assert!(!rig.readable.with(|own| *own), "the channel is readable for a CQ that is gone");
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

    match (polled, rig.readable.with(|own| *own)) {
        (true, false) => "it completed before the arming",
        (true, true) => "it completed before the poll",
        (false, true) => "it woke the sleeper",
        (false, false) => panic!("the program sleeps on a completion"),
    }
}

fn deregister_and_reuse(rig: &Rig) {
    rig.device.lock().deregister(KeyId::of(rig.key)).unwrap();
    rig.exposed.memory.store(REUSED, Relaxed);
}

/// Loom lets this load see either of two stores that nothing orders.
fn assert_untouched(rig: &Rig) {
    assert_eq!(rig.exposed.memory.load(Relaxed), REUSED, "a write landed after deregistration");
}

/// A write comes through the ring, and is carried out by the memory's own process.
fn dereg_vs_write_packet() -> Ending {
    let rig = Rig::new();

    let receiving = spawn(&rig, |rig| rig.receive_write());
    deregister_and_reuse(&rig);
    receiving.join();

    assert_untouched(&rig);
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

    assert_untouched(&rig);
    match landed {
        [true, true] => "both landed first",
        [true, false] => "one landed first",
        [false, false] => "both were refused",
        [false, true] => panic!("a withdrawn key came back"),
    }
}
