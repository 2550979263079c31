//! Socket addresses to and from C's bytes.

use std::net::{SocketAddr, SocketAddrV6};

use softcm_cm_core::{Address, Gid, IbAddress};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_IB: u16 = 27;

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

pub(super) fn has_family(bytes: &[u8]) -> bool {
    !bytes.starts_with(&[0, 0])
}

/// `None` if the family is unknown or its address does not fit in `bytes`.
pub fn parse(bytes: &[u8]) -> Option<Address> {
    let port = u16::from_be_bytes(field(bytes, 2)?);
    let flow_info = u32::from_be_bytes(field(bytes, 4)?);
    Some(match u16::from_ne_bytes(field(bytes, 0)?) {
        AF_INET => (field::<4>(bytes, 4)?, port).into(),
        AF_INET6 => {
            let scope = u32::from_ne_bytes(field(bytes, 24)?);
            Address::Ip(SocketAddrV6::new(field(bytes, 8)?.into(), port, flow_info, scope).into())
        }
        AF_IB => Address::Ib(IbAddress {
            pkey: port,
            flow_info,
            gid: Gid(field(bytes, 8)?),
            service_id: u64::from_be_bytes(field(bytes, 24)?),
            service_mask: u64::from_be_bytes(field(bytes, 32)?),
            scope_id: u64::from_ne_bytes(field(bytes, 40)?),
        }),
        _ => return None,
    })
}

/// The size of the family's structure.
pub fn size(address: &Address) -> u16 {
    match address {
        Address::Ip(SocketAddr::V4(_)) => 16,
        Address::Ip(SocketAddr::V6(_)) => 28,
        Address::Ib(_) => 48,
    }
}

/// Padded with zeros, or cut short.
pub fn encode<const N: usize>(address: Option<&Address>) -> [u8; N] {
    match address {
        None => [0; N],
        Some(Address::Ip(SocketAddr::V4(address))) => {
            join(&[&AF_INET.to_ne_bytes(), &address.port().to_be_bytes(), &address.ip().octets()])
        }
        Some(Address::Ip(SocketAddr::V6(address))) => join(&[
            &AF_INET6.to_ne_bytes(),
            &address.port().to_be_bytes(),
            &address.flowinfo().to_be_bytes(),
            &address.ip().octets(),
            &address.scope_id().to_ne_bytes(),
        ]),
        Some(Address::Ib(address)) => join(&[
            &AF_IB.to_ne_bytes(),
            &address.pkey.to_be_bytes(),
            &address.flow_info.to_be_bytes(),
            &address.gid.0,
            &address.service_id.to_be_bytes(),
            &address.service_mask.to_be_bytes(),
            &address.scope_id.to_ne_bytes(),
        ]),
    }
}

#[inline(always)]
fn join<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let (mut bytes, mut end) = ([0; N], 0);
    for part in parts {
        let len = part.len().min(N - end);
        bytes[end..end + len].copy_from_slice(&part[..len]);
        end += len;
    }
    bytes
}
