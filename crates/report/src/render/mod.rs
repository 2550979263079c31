//! A trace as ladder diagrams, for a terminal or a browser, and as a packet capture.

mod html;
mod ladder;
mod pcap;
mod rows;
mod sides;
mod terminal;

pub use html::html;
pub(crate) use html::{STYLE as LADDER_STYLE, ladders, markup};
pub use pcap::pcap;
pub use rows::ending;
pub use terminal::terminal;
