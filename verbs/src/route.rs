//! Where packets go to and come from. The engine asks a route only for its properties.

use softcm_abi::Mtu;

/// The largest payload of one packet between local processes. It takes as many sequence numbers as
/// it would have been packets on a wire.
const LOCAL_SEGMENT: u32 = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Nowhere,
    /// A process of this fabric.
    Local(u32),
    /// Another host.
    Remote {
        host: u32,
        window: u16,
    },
    /// Every member of the group that the packet's GRH names.
    Multicast,
}

impl Route {
    /// Whether any packet may be lost. If not, silence means that the peer is slow, and a responder
    /// has to say so when it drops a request.
    #[inline(always)]
    pub(crate) fn is_lossy(self) -> bool {
        matches!(self, Self::Remote { .. })
    }

    /// Whether the peer's memory may be within reach without packets.
    #[inline(always)]
    pub(crate) fn allows_direct_copies(self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// The largest payload of one packet.
    pub(crate) fn segment(self, path_mtu: Mtu) -> u32 {
        if self.is_lossy() { path_mtu.bytes() } else { LOCAL_SEGMENT }
    }

    /// Which host's window the QP shares, and how many unacknowledged packets that holds.
    #[inline]
    pub(crate) fn shared_window(self) -> Option<(u32, u16)> {
        if let Self::Remote { host, window } = self { Some((host, window)) } else { None }
    }
}
