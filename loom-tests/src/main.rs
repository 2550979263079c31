//! Models of races. Each runs a few calls of the shipped code at once and asserts its promises.
//!
//! `./run` builds this with `--cfg loom`, which tries every interleaving, and starts it once for
//! each model, because a failure under loom ends the process. A plain build runs the same models on
//! real threads and `parking_lot`'s locks.

#![deny(unsafe_code)]
#![allow(clippy::unit_arg, reason = "the answer of an operation may be `()`")]
// The build that models the epoch collector has one model, and needs little of the rest.
#![cfg_attr(crossbeam_loom, allow(dead_code))]

#[cfg(not(crossbeam_loom))]
mod cm;
#[cfg(any(crossbeam_loom, not(loom)))]
mod epoch;
mod model;
#[cfg(not(crossbeam_loom))]
mod shm;
#[cfg(not(crossbeam_loom))]
mod sync;
#[cfg(not(crossbeam_loom))]
mod table;
#[cfg(not(crossbeam_loom))]
mod verbs;
mod watching;

use std::process::ExitCode;

use model::Model;

/// Each group's name, and its models.
const GROUPS: &[(&str, &[&[Model]])] = &[
    #[cfg(not(crossbeam_loom))]
    ("cm", cm::MODELS),
    #[cfg(not(crossbeam_loom))]
    ("verbs", verbs::MODELS),
    #[cfg(not(crossbeam_loom))]
    ("shm", shm::MODELS),
    #[cfg(not(crossbeam_loom))]
    ("sync", sync::MODELS),
    #[cfg(any(crossbeam_loom, not(loom)))]
    ("sync", &[epoch::MODELS]),
];

fn models() -> impl Iterator<Item = (&'static str, &'static Model)> {
    GROUPS.iter().flat_map(|(group, files)| files.iter().copied().flatten().map(|it| (*group, it)))
}

/// Unwinding would run destructors that take loom's locks, and could hang or hide the failure.
fn exit_at_first_panic() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}\n{}", model::CASE.with(|case| case.clone()));
        std::process::exit(1);
    }));
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => {
            for (group, model) in models() {
                let bound = model.bound.map_or("none".into(), |bound| bound.to_string());
                println!("{} {group} {bound} {}", model.name, model.quick_bound);
            }
            return ExitCode::SUCCESS;
        }
        [name, bound] => {
            let bound = bound.parse().map(Some).ok().or((bound == "none").then_some(None));
            if let (Some((_, model)), Some(bound)) = (models().find(|it| it.1.name == name), bound)
            {
                exit_at_first_panic();
                let search = model.check(bound);
                println!("{} {}", search.races, search.executions);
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
    for (_, model) in models() {
        println!("{}", model.name);
        model.check(None);
    }
}
