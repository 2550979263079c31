//! The failure lab, on real programs.

mod cards;
mod checker;
mod explanations;
mod faults;
mod known;
mod live;
mod results;
mod support;
mod sweep;
mod traces;
