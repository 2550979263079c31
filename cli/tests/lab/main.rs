//! The failure lab, on real programs.

mod checker;
mod faults;
mod support;
mod sweep;
mod traces;
