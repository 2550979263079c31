//! Models of races. Each runs a few calls of the shipped code at once and asserts one promise.
//!
//! `./run` builds this with `--cfg loom`, which tries every interleaving, and starts it once for
//! each model, because a failure under loom may abort. A plain build runs the same models on real
//! threads and `parking_lot`'s locks.

#![deny(unsafe_code)]

#[cfg(not(crossbeam_loom))]
mod biased;
#[cfg(not(crossbeam_loom))]
mod cm;
#[cfg(any(crossbeam_loom, not(loom)))]
mod epoch;
mod model;
#[cfg(not(crossbeam_loom))]
mod ring;

#[cfg(not(crossbeam_loom))]
mod verbs;

use std::process::ExitCode;

use model::Model;

const GROUPS: &[&[Model]] = &[
    #[cfg(not(crossbeam_loom))]
    cm::callbacks::MODELS,
    #[cfg(not(crossbeam_loom))]
    cm::removal::MODELS,
    #[cfg(not(crossbeam_loom))]
    cm::handles::MODELS,
    #[cfg(not(crossbeam_loom))]
    cm::multicast::MODELS,
    #[cfg(not(crossbeam_loom))]
    cm::listening::MODELS,
    #[cfg(not(crossbeam_loom))]
    cm::protocol::MODELS,
    #[cfg(not(crossbeam_loom))]
    verbs::MODELS,
    #[cfg(not(crossbeam_loom))]
    ring::MODELS,
    #[cfg(not(crossbeam_loom))]
    biased::MODELS,
    #[cfg(any(crossbeam_loom, not(loom)))]
    epoch::MODELS,
];

fn models() -> impl Iterator<Item = &'static Model> {
    GROUPS.iter().copied().flatten()
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => {
            for model in models() {
                println!("{} {}", model.name, model.bound.map_or("none".into(), |n| n.to_string()));
            }
            return ExitCode::SUCCESS;
        }
        [name, bound] => {
            let bound = bound.parse().map(Some).ok().or((bound == "none").then_some(None));
            if let (Some(model), Some(bound)) = (models().find(|own| own.name == name), bound) {
                let tally = model.check(bound);
                println!("{} {}", tally.executions, tally.endings.len());
                return ExitCode::SUCCESS;
            }
        }
        _ => {}
    }
    eprintln!("usage: give a model and a preemption bound or `none`; with neither, lists them");
    ExitCode::from(2)
}

#[test]
fn every_model_holds_on_real_threads() {
    for model in models() {
        println!("{}", model.name);
        model.check(None);
    }
}
