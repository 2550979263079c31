//! A trace's messages as the RoCEv2 frames that would have carried them.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use pcap_file::Endianness;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriteError, PcapWriter};
use softcm_lab::trace::Trace;
use softcm_wire::roce::{Flow, Headers, Packet};

use super::ladder::Diagram;
use super::sides::Side;
use super::steps::Kind;

const SOURCE_PORT: u16 = 49152;
pub fn pcap(trace: &Trace) -> Vec<u8> {
    super::in_memory(|file| Diagram::of(trace).write_pcap(file))
}

impl Diagram {
    /// A capture file. A message that a fault dropped is in it, as it would be at its sender.
    pub fn write_pcap(&self, output: impl Write) -> io::Result<()> {
        let cause = |error| match error {
            PcapWriteError::Io(error) => error,
            other => io::Error::other(other),
        };
        let header = PcapHeader { endianness: Endianness::Little, ..PcapHeader::default() };
        let mut file = PcapWriter::with_header(output, header).map_err(cause)?;
        let connections = &self.steps.connections;
        for step in self.steps.all.iter().filter(|step| matches!(step.kind, Kind::Message)) {
            let transmission = &connections.transmissions[step.index as usize];
            let packet =
                Packet { headers: Headers::management(step.index), payload: &transmission.bytes() };
            let frame =
                frame(transmission.from.side, connections.route(transmission.from), &packet);
            let time =
                self.header.start_unix.saturating_add(step.time.saturating_sub(self.header.start));
            // The format has 32 bits for the seconds.
            let time = Duration::from_micros(time % (1_000_000 << 32));
            let frame = PcapPacket::new(time, frame.len() as u32, frame).expect("the time fits");
            file.write_packet(&frame).map_err(cause)?;
        }
        Ok(())
    }
}

fn frame(from: Side, (source, destination): (IpAddr, IpAddr), packet: &Packet<'_>) -> Vec<u8> {
    let flow = Flow { source: (source, SOURCE_PORT).into(), destination };
    let datagram = flow.datagram(&packet.to_bytes(&flow, 0));
    let ether_type: u16 = if datagram[0] >> 4 == 4 { 0x0800 } else { 0x86dd };
    let mac = |side: Side| [2, 0, 0, 0, 0, 1 + side as u8];
    [&mac(from.other())[..], &mac(from), &ether_type.to_be_bytes(), &datagram].concat()
}
