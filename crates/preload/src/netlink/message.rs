//! Netlink's framing, and the numbers of `<rdma/rdma_netlink.h>` that softcm uses.

use rustix::io::{Errno, Result};

pub(super) const HEADER_LEN: usize = 16;
/// The type of RDMA netlink's command 0 about devices.
pub(super) const NLDEV: u16 = 5 << 10;
pub(super) const ERROR: u16 = libc::NLMSG_ERROR as u16;
pub(super) const DONE: u16 = libc::NLMSG_DONE as u16;

pub(super) mod command {
    pub(crate) const GET: u16 = 1;
    pub(crate) const PORT_GET: u16 = 5;
    pub(crate) const SYS_GET: u16 = 6;
    pub(crate) const RES_GET: u16 = 9;
    pub(crate) const RES_QP_GET: u16 = 10;
    pub(crate) const RES_CM_ID_GET: u16 = 11;
    pub(crate) const RES_CQ_GET: u16 = 12;
    pub(crate) const RES_MR_GET: u16 = 13;
    pub(crate) const RES_PD_GET: u16 = 14;
    pub(crate) const GET_CHARDEV: u16 = 15;
    pub(crate) const STAT_GET: u16 = 17;
    pub(crate) const RES_CTX_GET: u16 = 22;
    pub(crate) const RES_SRQ_GET: u16 = 23;
    /// They change something, or dump a driver's own data.
    pub(crate) const PRIVILEGED: [u16; 12] = [2, 3, 4, 7, 16, 18, 19, 20, 21, 25, 26, 27];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub(super) enum Attribute {
    DeviceIndex = 1,
    DeviceName = 2,
    PortIndex = 3,
    Capabilities = 4,
    Firmware = 5,
    NodeGuid = 6,
    SystemImageGuid = 7,
    PortState = 12,
    PhysicalState = 13,
    NodeType = 14,
    Summary = 15,
    SummaryEntry = 16,
    SummaryName = 17,
    SummaryCount = 18,
    Qps = 19,
    Qp = 20,
    QpNumber = 21,
    PeerQpNumber = 22,
    ReceivePsn = 23,
    SendPsn = 24,
    MigrationState = 25,
    Type = 26,
    State = 27,
    Pid = 28,
    Ids = 30,
    Id = 31,
    PortSpace = 32,
    Source = 33,
    Destination = 34,
    Cqs = 35,
    Cq = 36,
    CqEntries = 37,
    Users = 38,
    Regions = 40,
    Region = 41,
    RemoteKey = 42,
    LocalKey = 43,
    RegionLength = 45,
    Pds = 46,
    Pd = 47,
    LocalDmaKey = 48,
    InterfaceIndex = 50,
    InterfaceName = 51,
    PdNumber = 60,
    CqNumber = 61,
    RegionNumber = 62,
    IdNumber = 63,
    ContextNumber = 64,
    SharesNamespaces = 66,
    Protocol = 67,
    NodeKind = 69,
    NodeName = 70,
    NodeAbi = 71,
    NodeNumber = 72,
    DriverId = 73,
    CounterMode = 74,
    CountedResource = 75,
    Counters = 80,
    Counter = 81,
    CounterName = 82,
    CounterValue = 83,
    AdaptiveModeration = 84,
    Contexts = 86,
    Context = 87,
    Srqs = 88,
    Srq = 89,
    SrqNumber = 90,
    CopiesOnFork = 93,
}

/// One message of those that the program sent.
pub(super) struct Request<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    /// With its header.
    pub bytes: &'a [u8],
}

impl<'a> Request<'a> {
    /// Linux stops without a word at a message whose length is wrong.
    pub(super) fn all(mut rest: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let length = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
            let bytes = rest.get(..length).filter(|_| length >= HEADER_LEN)?;
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some(Self {
                kind: u16::from_ne_bytes(*bytes[4..].first_chunk()?),
                flags: u16::from_ne_bytes(*bytes[6..].first_chunk()?),
                sequence: u32::from_ne_bytes(*bytes[8..].first_chunk()?),
                bytes,
            })
        })
    }

    pub(super) fn has(&self, flags: std::ffi::c_int) -> bool {
        self.flags & flags as u16 != 0
    }

    /// The last of its kind counts.
    pub(super) fn attribute(&self, wanted: Attribute) -> Option<&'a [u8]> {
        let mut rest = &self.bytes[HEADER_LEN..];
        let all = std::iter::from_fn(|| {
            let length = u16::from_ne_bytes(*rest.first_chunk()?) as usize;
            let value = rest.get(4..length)?;
            let kind = u16::from_ne_bytes([rest[2], rest[3]]) & libc::NLA_TYPE_MASK as u16;
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            Some((kind, value))
        });
        all.filter(|(kind, _)| *kind == wanted as u16).last().map(|(_, value)| value)
    }

    pub(super) fn number(&self, wanted: Attribute) -> Result<Option<u32>> {
        let read = |value: &[u8]| value.first_chunk().copied().ok_or(Errno::INVAL);
        Ok(self.attribute(wanted).map(read).transpose()?.map(u32::from_ne_bytes))
    }

    /// A message in reply to this one, for the socket with this port.
    pub(super) fn reply(
        &self,
        kind: u16,
        flags: std::ffi::c_int,
        port: u32,
        body: &[u8],
    ) -> Vec<u8> {
        let length = ((HEADER_LEN + body.len()) as u32).to_ne_bytes();
        let (kind, flags) = (kind.to_ne_bytes(), (flags as u16).to_ne_bytes());
        [&length[..], &kind, &flags, &self.sequence.to_ne_bytes(), &port.to_ne_bytes(), body]
            .concat()
    }
}

/// A list of attributes that is being written.
#[derive(Clone, Default)]
pub(super) struct Body(pub Vec<u8>);

impl Body {
    pub(super) fn bytes(mut self, attribute: Attribute, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend((attribute as u16).to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(super) fn u8(self, attribute: Attribute, value: u8) -> Self {
        self.bytes(attribute, &[value])
    }

    pub(super) fn u32(self, attribute: Attribute, value: u32) -> Self {
        self.bytes(attribute, &value.to_ne_bytes())
    }

    pub(super) fn u64(self, attribute: Attribute, value: u64) -> Self {
        self.bytes(attribute, &value.to_ne_bytes())
    }

    pub(super) fn text(self, attribute: Attribute, value: &str) -> Self {
        self.bytes(attribute, &[value.as_bytes(), b"\0"].concat())
    }

    pub(super) fn with<T>(self, value: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => add(self, value),
            None => self,
        }
    }

    /// Together the entries must be shorter than 64 KiB.
    pub(super) fn table(
        self,
        (table, entry): (Attribute, Attribute),
        entries: impl IntoIterator<Item = Self>,
    ) -> Self {
        let all = entries.into_iter().fold(Self::default(), |all, one| all.bytes(entry, &one.0));
        self.bytes(table, &all.0)
    }
}
