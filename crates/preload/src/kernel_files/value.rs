//! What the files say.

use softcm_abi::PortState;
use softcm_fabric::DeviceEntry;
use softcm_node::Node;
use softcm_verbs::PortCounter;
use std::net::Ipv6Addr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    Port(PortCounter),
    /// Soft-RoCE counts the acknowledgements that it leaves to another task. softcm leaves none.
    DeferredAcks,
    LinkDowned,
}

/// Soft-RoCE's counters, by its names and in its order.
pub(crate) const COUNTERS: [(&str, Counter); 15] = {
    use {Counter::Port, PortCounter::*};
    [
        ("sent_pkts", Port(SentPackets)),
        ("rcvd_pkts", Port(ReceivedPackets)),
        ("duplicate_request", Port(DuplicateRequests)),
        ("out_of_seq_request", Port(OutOfSequenceRequests)),
        ("rcvd_rnr_err", Port(ReceivedRnrNaks)),
        ("send_rnr_err", Port(SentRnrNaks)),
        ("rcvd_seq_err", Port(ReceivedSequenceNaks)),
        ("ack_deferred", Counter::DeferredAcks),
        ("retry_exceeded_err", Port(RetriesExceeded)),
        ("retry_rnr_exceeded_err", Port(RnrRetriesExceeded)),
        ("completer_retry_err", Port(Retries)),
        ("send_err", Port(SendErrors)),
        ("link_downed", Counter::LinkDowned),
        ("rdma_sends", Port(Sends)),
        ("rdma_recvs", Port(Receives)),
    ]
};

impl Counter {
    pub(crate) fn read(self, node: &Node, device: &DeviceEntry) -> u64 {
        match self {
            Self::Port(counter) => node.port_counter(counter),
            Self::DeferredAcks => 0,
            Self::LinkDowned => node.link_downed(device),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Fixed(String),
    /// Of the device with this GUID.
    Live(u64, Live),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Live {
    State,
    PhysicalState,
    Gid(u32),
    GidType(u32),
    GidInterface(u32),
    Counter(Counter),
}

impl Value {
    /// Without its last newline. `None` where Linux fails the read with EINVAL.
    pub(crate) fn read(&self, node: &Node) -> Option<String> {
        let (guid, live) = match self {
            Self::Fixed(text) => return Some(text.clone()),
            Self::Live(guid, live) => (*guid, *live),
        };
        let device = node.devices().into_iter().find(|device| device.guid == guid)?;
        let port = || node.port_of(&device);
        Some(match live {
            Live::State => match port().state {
                PortState::Active => "4: ACTIVE".into(),
                _ => "1: DOWN".into(),
            },
            Live::PhysicalState => match port().attributes(node.card()).phys_state {
                2 => "2: Polling".into(),
                5 => "5: LinkUp".into(),
                _ => "3: Disabled".into(),
            },
            Live::Gid(index) => {
                let gid = node.gid(guid, index).map_or(Ipv6Addr::UNSPECIFIED, |entry| entry.gid);
                in_groups(&gid.octets())
            }
            Live::GidType(index) => node.gid(guid, index).map(|_| "RoCE v2")?.into(),
            Live::GidInterface(index) => node.gid(guid, index)?.interface_name,
            Live::Counter(counter) => counter.read(node, &device).to_string(),
        })
    }
}

pub(super) fn in_groups(octets: &[u8]) -> String {
    let groups = octets.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

/// A list of CPUs such as `0-3,8` as a mask, in groups of 32 bits with the highest first.
pub(super) fn cpu_mask(list: &str) -> String {
    const MOST_CPUS: usize = 8192;
    let mut words = vec![0u32];
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (Ok(first), Ok(last)) = (first.parse(), last.parse::<usize>()) else { continue };
        for cpu in first..=last.min(MOST_CPUS) {
            words.resize(words.len().max(cpu / 32 + 1), 0);
            words[cpu / 32] |= 1 << (cpu % 32);
        }
    }
    words.iter().rev().map(|word| format!("{word:08x}")).collect::<Vec<_>>().join(",")
}

#[test]
fn a_list_of_cpus_becomes_a_mask() {
    assert_eq!(cpu_mask("0-3,8"), "0000010f");
    assert_eq!(cpu_mask("0,30-33"), "00000003,c0000001");
}
