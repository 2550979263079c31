//! A send work request, as the engine takes it.

use crate::{AhId, KeyId, Qpn};
use smallvec::SmallVec;
use softcm_abi::{Access, QpType, SendFlags, WcOpcode, WrOpcode, ibv_sge};

#[derive(Clone, Debug)]
pub struct SendRequest {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    /// Immediate data, or the key to invalidate.
    pub word: u32,
    pub target: Target,
    pub data: SendData,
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

    /// Whether a QP of this type can carry the request, and it names what its opcode needs.
    #[inline(always)]
    pub(crate) fn suits(&self, service: QpType) -> bool {
        use WrOpcode::*;
        let inline = matches!(self.data, SendData::Inline(_));
        match (self.opcode, &self.target, service) {
            (Send | SendWithImm, Target::Datagram { .. }, QpType::UD) => true,
            (_, _, QpType::UD) => false,
            (Send | SendWithImm | LocalInv, ..) => true,
            (Write | WriteWithImm, Target::Memory { .. }, _) | (BindMw, Target::Window(_), _) => {
                true
            }
            (_, _, QpType::UC) => false,
            (SendWithInv, ..) => true,
            (Read, Target::Memory { .. }, _) => !inline,
            (AtomicWrite, Target::Memory { .. }, _) => self.length() == 8,
            (CompareSwap | FetchAdd, Target::Atomic { address, .. }, _) => {
                !inline && self.length() >= 8 && address.is_multiple_of(8)
            }
            _ => false,
        }
    }

    /// Whether only a response, and no plain acknowledgement, completes it.
    #[inline]
    pub(crate) fn needs_response(&self) -> bool {
        use WrOpcode::*;
        matches!(self.opcode, Read | CompareSwap | FetchAdd | AtomicWrite)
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
            WrOpcode::AtomicWrite => WcOpcode::AtomicWrite,
        }
    }
}
