//! The `softcm` command, as a shell or a test harness sees it.

mod fabrics;
mod guest;
mod help;
mod passing_through;
mod play;
mod programs;
mod support;
