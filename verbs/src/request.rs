//! A send work request, as the engine takes it.

use crate::{AhId, KeyId, Qpn};
use smallvec::SmallVec;
use softcm_abi::{Access, QpType, SendFlags, WcOpcode, WrOpcode, ibv_sge};

#[derive(Clone, Debug)]
pub struct SendRequest {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    /// Immediate data, the key to invalidate, or a [`FlushScope`].
    pub word: u32,
    pub target: Target,
    pub data: SendData,
}

/// A send, write or read of one registered piece on a connection. It owns nothing, and so can stay in
/// registers.
#[derive(Clone, Copy, Debug)]
pub struct PlainRequest {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    pub word: u32,
    /// At the peer. Both are zero for a send.
    pub address: u64,
    pub key: u32,
    pub element: ibv_sge,
}

impl From<PlainRequest> for SendRequest {
    #[inline(always)]
    fn from(plain: PlainRequest) -> Self {
        let PlainRequest { wr_id, opcode, flags, word, address, key, element } = plain;
        let (target, data) = (Target::Memory { address, key }, SendData::One(element));
        Self { wr_id, opcode, flags, word, target, data }
    }
}

#[derive(Clone, Debug)]
pub enum Target {
    None,
    Memory {
        address: u64,
        key: u32,
    },
    /// `operand` is the value to swap in or to add.
    Atomic {
        address: u64,
        key: u32,
        operand: u64,
        compare: u64,
    },
    /// What to flush.
    Range {
        address: u64,
        key: u32,
        length: u32,
    },
    Datagram {
        ah: AhId,
        qp: Qpn,
        qkey: u32,
    },
    Window(Box<Binding>),
}

#[derive(Clone, Debug)]
pub enum SendData {
    One(ibv_sge),
    /// A list of any length. One element goes faster as [`One`](Self::One).
    Registered(SmallVec<[ibv_sge; 2]>),
    Inline(SmallVec<[u8; 32]>),
}

/// How far a flush takes earlier writes, and which. It is laid out as on the wire.
#[derive(Clone, Copy, Debug)]
pub struct FlushScope(pub u32);

impl FlushScope {
    /// From a set of `ibv_placement_type` and an `ibv_selectivity_level`.
    pub fn new(placement: u8, selectivity: u8) -> Self {
        Self(u32::from(placement & 0xf | (selectivity & 3) << 4))
    }

    pub(crate) fn needs(self) -> Access {
        let mut need = Access::empty();
        need.set(Access::FLUSH_GLOBAL, self.0 & 1 != 0);
        need.set(Access::FLUSH_PERSISTENT, self.0 & 2 != 0);
        need
    }

    pub(crate) fn is_whole_region(self) -> bool {
        self.0 >> 4 & 3 == 1
    }
}

/// Points a memory window at part of a region.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    pub window: KeyId,
    pub new_key: u32,
    pub region_key: u32,
    pub address: u64,
    pub length: u64,
    pub access: Access,
}

impl SendRequest {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        match &self.data {
            SendData::One(only) => only.length.into(),
            SendData::Registered(list) => {
                list.iter().map(|element| u64::from(element.length)).sum()
            }
            SendData::Inline(bytes) => bytes.len() as u64,
        }
    }

    /// Empty for inline data.
    #[inline]
    pub(crate) fn list(&self) -> &[ibv_sge] {
        match &self.data {
            SendData::One(only) => std::slice::from_ref(only),
            SendData::Registered(list) => list,
            SendData::Inline(_) => &[],
        }
    }

    /// Whether the request can be posted: it names what its opcode needs. An opcode that the
    /// service lacks is found only when its turn comes.
    #[inline(always)]
    pub(crate) fn suits(&self, service: QpType) -> bool {
        use WrOpcode::*;
        let inline = matches!(self.data, SendData::Inline(_));
        match (self.opcode, &self.target, service) {
            (Send | SendWithImm, Target::Datagram { .. }, QpType::UD) => true,
            (Send | SendWithImm | BindMw, _, QpType::UD) => false,
            (_, _, QpType::UD) | (Send | SendWithImm | SendWithInv | LocalInv, ..) => true,
            (Write | WriteWithImm, Target::Memory { .. }, _)
            | (BindMw, Target::Window(_), _)
            | (Flush, Target::Range { .. }, _) => true,
            (Read, Target::Memory { .. }, _) => !inline,
            (AtomicWrite, Target::Memory { .. }, _) => self.length() == 8,
            (CompareSwap | FetchAdd, Target::Atomic { address, .. }, _) => {
                !inline && self.length() >= 8 && address.is_multiple_of(8)
            }
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn is_offered_by(&self, service: QpType) -> bool {
        use WrOpcode::*;
        match self.opcode {
            Send | SendWithImm => true,
            Write | WriteWithImm | BindMw | LocalInv => service != QpType::UD,
            _ => service == QpType::RC,
        }
    }

    /// Whether only a response, and no plain acknowledgement, completes it.
    #[inline]
    pub(crate) fn needs_response(&self) -> bool {
        use WrOpcode::*;
        matches!(self.opcode, Read | CompareSwap | FetchAdd | AtomicWrite | Flush)
    }

    #[inline]
    pub(crate) fn completion_opcode(&self) -> WcOpcode {
        match self.opcode {
            WrOpcode::Write | WrOpcode::WriteWithImm => WcOpcode::Write,
            WrOpcode::Send | WrOpcode::SendWithImm | WrOpcode::SendWithInv => WcOpcode::Send,
            WrOpcode::Read => WcOpcode::Read,
            WrOpcode::CompareSwap => WcOpcode::CompareSwap,
            WrOpcode::FetchAdd => WcOpcode::FetchAdd,
            WrOpcode::LocalInv => WcOpcode::LocalInv,
            WrOpcode::BindMw => WcOpcode::BindMw,
            WrOpcode::Flush => WcOpcode::Flush,
            WrOpcode::AtomicWrite => WcOpcode::AtomicWrite,
        }
    }
}
