//! Packets that wait to be sent with one system call.
//!
//! Equal packets for one QP form a run, which the kernel handles as one datagram and cuts up last.
//! It numbers the pieces from zero in their IPv4 identification, so each CRC can be made here.

use crate::{Counter, Counters, Endpoint, Ends};
use rustix::fd::AsFd;
use rustix::io::Errno;
use softcm_fabric::gid_of;
use softcm_os::udp::{self, Outgoing};
use softcm_verbs::{Fault, Refused};
use softcm_wire::roce::Headers;
use std::collections::VecDeque;

const CAPACITY: usize = 256 << 10;
/// Room that data leaves free for acknowledgements.
pub(crate) const CONTROL_HEADROOM: usize = 16 << 10;
/// The limits of every kernel that cuts up runs.
const MAX_RUN_PACKETS: u16 = 64;
const MAX_RUN_BYTES: usize = 65_000;

#[derive(Clone, Copy)]
struct Run {
    to: Ends,
    dest_qp: u32,
    start: usize,
    length: usize,
    segment: usize,
    packets: u16,
}

impl Run {
    /// Only the last packet of a run may be short.
    #[inline]
    fn takes(&self, to: Ends, dest_qp: u32, length: usize) -> bool {
        (self.to, self.dest_qp) == (to, dest_qp)
            && length <= self.segment
            && self.length == self.segment * usize::from(self.packets)
            && self.packets < MAX_RUN_PACKETS
            && self.length + length <= MAX_RUN_BYTES
    }
}

pub(crate) struct SendBatch {
    endpoint: Endpoint,
    bytes: Box<[u8]>,
    runs: VecDeque<Run>,
    forms_runs: bool,
}

impl SendBatch {
    pub(crate) fn new(endpoint: Endpoint, socket: impl AsFd) -> Self {
        let forms_runs = udp::can_send_runs(socket);
        Self { endpoint, bytes: vec![0; CAPACITY].into(), runs: VecDeque::new(), forms_runs }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Adds a packet whose `payload_len` bytes `fill` writes, if that leaves `headroom` free.
    #[inline]
    pub(crate) fn push(
        &mut self,
        to: Ends,
        headers: &Headers,
        (payload_len, headroom): (usize, usize),
        fill: impl FnOnce(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Refused> {
        let start = self.runs.back().map_or(0, |run| run.start + run.length);
        let (length, dest_qp) = (headers.packet_len(payload_len), headers.dest_qp);
        let packet = self.bytes[..CAPACITY - headroom].get_mut(start..start + length);
        let packet = packet.ok_or(Refused::Full)?;
        fill(headers.write(payload_len, packet)).map_err(|_| Refused::Fault)?;
        let identification = match self.runs.back_mut() {
            Some(run) if self.forms_runs && run.takes(to, dest_qp, length) => {
                (run.length, run.packets) = (run.length + length, run.packets + 1);
                run.packets - 1
            }
            _ => {
                let run = Run { to, dest_qp, start, length, segment: length, packets: 1 };
                self.runs.push_back(run);
                0
            }
        };
        self.endpoint.outgoing_flow(to).seal(identification, packet);
        Ok(())
    }

    /// Sends all that the socket has room for. What the kernel refuses is lost, as on a network.
    pub(crate) fn flush(&mut self, socket: impl AsFd, counters: &Counters) {
        while let Some(&first) = self.runs.front() {
            let runs = self.runs.iter().map(|run| Outgoing {
                from: self.endpoint.only_address().is_none().then(|| {
                    // No route says which interface a group is on.
                    let interface = if run.to.remote.is_multicast() { run.to.interface } else { 0 };
                    (gid_of(run.to.local), interface)
                }),
                to: self.endpoint.remote_port(run.to),
                bytes: &self.bytes[run.start..][..run.length],
                segment: run.segment as u16,
            });
            let (counter, done) = match udp::send(&socket, runs) {
                Ok(done) => (Counter::Sent, done),
                Err(Errno::AGAIN) => return,
                Err(Errno::IO | Errno::INVAL) if first.packets > 1 => {
                    self.give_up_runs();
                    continue;
                }
                Err(_) => (Counter::Unsent, 1),
            };
            counters
                .add(counter, self.runs.drain(..done).map(|run| usize::from(run.packets)).sum());
        }
    }

    /// Some interfaces take no runs.
    #[cold]
    fn give_up_runs(&mut self) {
        self.forms_runs = false;
        for run in std::mem::take(&mut self.runs) {
            let mut start = run.start;
            for packet in self.bytes[run.start..][..run.length].chunks_mut(run.segment) {
                self.endpoint.outgoing_flow(run.to).seal(0, packet);
                let length = packet.len();
                self.runs.push_back(Run { start, length, segment: length, packets: 1, ..run });
                start += length;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use softcm_fabric::Network;
    use softcm_wire::roce::{Opcode, Packet};
    use std::net::{IpAddr, Ipv4Addr};

    const HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const ENDS: Ends = Ends { local: HOST, remote: HOST, interface: 1 };

    /// Holds packets with these QPs and payload lengths.
    fn send_batch(packets: &[(u32, usize)]) -> SendBatch {
        let endpoint = Endpoint::find(HOST, &Network::new().view()).unwrap();
        let (bytes, runs) = (vec![0; CAPACITY].into(), VecDeque::new());
        let mut send_batch = SendBatch { endpoint, bytes, runs, forms_runs: true };
        for &(qp, length) in packets {
            let headers = Headers::new(Opcode::DATAGRAM, qp, 0);
            send_batch.push(ENDS, &headers, (length, 0), |_| Ok(())).unwrap();
        }
        send_batch
    }

    /// Checks that each packet's CRC is for its place in its run, and returns the runs' sizes.
    fn sizes(send_batch: &SendBatch) -> Vec<usize> {
        let flow = send_batch.endpoint.outgoing_flow(ENDS);
        let check = |(place, bytes): &(u16, &[u8])| {
            assert_eq!(Packet::parse(&flow, bytes).unwrap().to_bytes(&flow, *place), *bytes);
        };
        let pieces = |run: &Run| send_batch.bytes[run.start..][..run.length].chunks(run.segment);
        send_batch.runs.iter().map(|run| (0..).zip(pieces(run)).inspect(check).count()).collect()
    }

    #[test]
    fn a_run_ends_with_a_short_packet_a_new_qp_or_the_kernels_limits() {
        let mixed = [(1, 64), (1, 64), (1, 8), (1, 8), (1, 64), (2, 64)];
        assert_eq!(sizes(&send_batch(&mixed)), [3, 1, 1, 1]);
        assert_eq!(sizes(&send_batch(&[(1, 8); 65])), [64, 1]);
        assert_eq!(sizes(&send_batch(&[(1, 4096); 16])), [15, 1]);
    }

    #[test]
    fn packets_are_sealed_again_when_runs_are_given_up() {
        let mut send_batch = send_batch(&[(1, 64), (1, 64), (1, 8)]);
        send_batch.give_up_runs();
        assert_eq!(sizes(&send_batch), [1, 1, 1]);
    }
}
