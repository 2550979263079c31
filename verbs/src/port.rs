//! The one description of a port. The engine, the connection manager, `ibv_query_port` and `/sys`
//! all read it.

use crate::Card;
use crate::limits::GID_TABLE_LEN;
use softcm_abi::{LinkLayer, Mtu, PortCaps, PortFlags, PortState, ibv_port_attr};
use std::net::Ipv6Addr;

const FOUR_LANES: u8 = 2;
const EDR: u8 = 32;
const POLLING: u8 = 2;
const DISABLED: u8 = 3;
const LINK_UP: u8 = 5;

/// The state of what lies under a port, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkState {
    Up,
    NoCarrier,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub state: PortState,
    pub link: LinkState,
    pub mtu: Mtu,
}

/// An entry of a port's GID table: an address, and the network interface that has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GidEntry {
    pub gid: Ipv6Addr,
    pub interface: u32,
    pub interface_name: String,
}

impl Port {
    /// Four lanes of EDR. It is nominal.
    pub const SPEED_IN_100_MBPS: u64 = 1000;

    pub const fn active(mtu: Mtu) -> Self {
        Self::on(LinkState::Up, mtu)
    }

    pub const fn on(link: LinkState, mtu: Mtu) -> Self {
        let state = if matches!(link, LinkState::Up) { PortState::Active } else { PortState::Down };
        Self { state, link, mtu }
    }

    pub fn attributes(self, card: &Card) -> ibv_port_attr {
        ibv_port_attr {
            state: self.state as u32,
            max_mtu: Mtu::B4096 as u32,
            active_mtu: self.mtu as u32,
            gid_tbl_len: GID_TABLE_LEN,
            port_cap_flags: PortCaps::all().bits(),
            max_msg_sz: card.max_message,
            pkey_tbl_len: 1,
            max_vl_num: 1,
            active_width: FOUR_LANES,
            active_speed: EDR,
            phys_state: match self.link {
                LinkState::Up => LINK_UP,
                LinkState::NoCarrier => POLLING,
                LinkState::Disabled => DISABLED,
            },
            link_layer: LinkLayer::Ethernet as u8,
            flags: PortFlags::GRH_REQUIRED.bits() as u8,
            ..ibv_port_attr::default()
        }
    }
}
