//! A trace as ladder diagrams, for a terminal or a browser, and as a packet capture.

mod fields;
mod html;
mod ladder;
mod pcap;
mod rows;
mod sides;
mod terminal;

pub use html::html;
pub use pcap::pcap;
pub use terminal::terminal;
