//! Moves this process into a network namespace of its own.

use crate::namespaces::{Kind, enter_new, enter_new_user_namespace};
use crate::netlink::{self, Address};
use crate::network_setup::{LOOPBACK, NetworkSetup};
use rustix::io::Errno;
use std::io;

/// The new namespace has only loopback, which gets the addresses that the old one had, so that a
/// program can still bind them. Call it before starting any thread.
pub fn enter() -> io::Result<()> {
    let addresses = netlink::addresses()?;
    match enter_new(Kind::Network) {
        Err(Errno::PERM) => {
            enter_new_user_namespace().and_then(|()| Ok(enter_new(Kind::Network)?))?
        }
        outcome => outcome?,
    }
    let network = NetworkSetup::open()?;
    network.set_up(LOOPBACK)?;
    for Address { ip, .. } in addresses {
        match network.add_address(LOOPBACK, ip, if ip.is_ipv4() { 32 } else { 128 }) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
