//! A trace as ladder diagrams, for a terminal or a browser, and as a packet capture.

mod html;
mod ladder;
mod pcap;
mod rows;
mod sides;
mod steps;
mod terminal;

pub use html::html;
pub(crate) use html::{STYLE as LADDER_STYLE, ladders, markup};
pub use ladder::Diagram;
pub use pcap::pcap;
pub use rows::ending;
pub use terminal::terminal;

fn in_memory(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("memory takes any bytes");
    bytes
}
