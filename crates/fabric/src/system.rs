//! The machine's own RDMA devices, as sysfs and RDMA netlink describe them.

use crate::gid_of;
use rustix::fs::{Mode, OFlags};
use rustix::net::RecvFlags;
use rustix::net::netlink::RDMA;
use softcm_os::descriptors::Hidden;
use softcm_os::netlink::{self, attribute, new_attribute};
use softcm_os::small_file;
use std::net::{IpAddr, Ipv6Addr};

const DEVICES: &str = "/sys/class/infiniband";
/// A device that is being removed leaves this folder at once. It leaves the other only when every
/// program has closed it, which most do only when they have been told.
const VERBS_NODES: &str = "/sys/class/infiniband_verbs";
/// A GID table can have a thousand entries, and is filled from the start.
const LONGEST_HOLE: usize = 64;

// From `<rdma/rdma_netlink.h>`.
const GET: u16 = 5 << 10 | 1;
const GET_CHARDEV: u16 = 5 << 10 | 15;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const CHARDEV_TYPE: u16 = 69;
const CHARDEV_NUMBER: u16 = 72;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemDevice {
    pub name: String,
    pub guid: u64,
    /// Differs each time that a device of this name is added.
    pub identity: u64,
    /// The name of its file in `/dev/infiniband`.
    pub node: String,
}

/// Why softcm's connection manager cannot serve a device.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("it is an iWARP device, whose connections its driver makes over TCP")]
    Iwarp,
    #[error(
        "its link layer is {0}, which needs the subnet manager's path records; only RoCEv2 works"
    )]
    LinkLayer(String),
    #[error("/dev/infiniband/{0} is missing; a container must be given that file")]
    NoFile(String),
    #[error("its name is longer than softcm can hold")]
    LongName,
}

/// Without its last newline.
fn read(path: String) -> Option<String> {
    Some(str::from_utf8(small_file::read(&path, &mut [0; 128]).ok()?).ok()?.trim_end().into())
}

impl SystemDevice {
    /// In the order of their names.
    pub fn all() -> Vec<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder =
            rustix::fs::open(VERBS_NODES, flags, Mode::empty()).and_then(rustix::fs::Dir::new);
        let on_node = |entry: rustix::fs::DirEntry| {
            let node = entry.file_name().to_str().ok()?.to_owned();
            let name = read(format!("{VERBS_NODES}/{node}/ibdev"))?;
            let guid = read(format!("{DEVICES}/{name}/node_guid"))?.replace(':', "");
            Some(Self {
                guid: u64::from_str_radix(&guid, 16).ok()?,
                identity: entry.ino(),
                name,
                node,
            })
        };
        let mut all: Vec<_> = folder.into_iter().flatten().flatten().filter_map(on_node).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn check(&self) -> Result<(), Unusable> {
        let of_device = |file| read(format!("{DEVICES}/{}/{file}", self.name)).unwrap_or_default();
        match of_device("ports/1/link_layer") {
            _ if of_device("node_type").contains("RNIC") => Err(Unusable::Iwarp),
            layer if layer != "Ethernet" => Err(Unusable::LinkLayer(layer)),
            _ if !crate::registry::is_device_name(&self.name) => Err(Unusable::LongName),
            _ => Ok(()),
        }
    }

    /// The same, and whether its file is there. A new device gets that a moment later.
    pub fn check_with_file(&self) -> Result<(), Unusable> {
        self.check()?;
        let found = rustix::fs::stat(format!("/dev/infiniband/{}", self.node));
        found.map(drop).or(Err(Unusable::NoFile(self.node.clone())))
    }

    /// The number by which librdmacm tells devices with one GUID apart.
    pub(crate) fn kernel_index(&self) -> Option<u32> {
        let is_own = |name: &[u8]| name.strip_suffix(b"\0") == Some(self.name.as_bytes());
        let index = |body: &[u8]| {
            attribute(body, DEVICE_NAME).filter(|name| is_own(name))?;
            attribute(body, DEVICE_INDEX)?.try_into().ok().map(u32::from_ne_bytes)
        };
        netlink::ask_by(Some(RDMA), (GET, libc::NLM_F_DUMP), &[], index).ok()?.pop()
    }
}

fn gid_at(device: &str, index: u8) -> Option<Ipv6Addr> {
    let gid: Ipv6Addr = read(format!("{DEVICES}/{device}/ports/1/gids/{index}"))?.parse().ok()?;
    (!gid.is_unspecified()).then_some(gid)
}

/// Whether this entry of a device's table is the address's for RoCEv2, on the interface with this name.
pub(crate) fn is_gid_of(device: &str, index: u8, (address, interface): (IpAddr, &str)) -> bool {
    let attribute = |kind| read(format!("{DEVICES}/{device}/ports/1/gid_attrs/{kind}/{index}"));
    gid_at(device, index) == Some(gid_of(address))
        && attribute("types").is_some_and(|kind| kind == "RoCE v2")
        && attribute("ndevs").is_some_and(|name| name == interface)
}

pub(crate) fn find_gid(device: &str, wanted: (IpAddr, &str)) -> Option<u8> {
    let mut hole = 0;
    let mut filled = (0..=u8::MAX).take_while(|index| {
        hole = if gid_at(device, *index).is_some() { 0 } else { hole + 1 };
        hole <= LONGEST_HOLE
    });
    filled.find(|index| is_gid_of(device, *index, wanted))
}

/// The device number that the kernel gives for its own `rdma_cm`, if it has one.
pub fn kernel_channel_number() -> Option<libc::dev_t> {
    let number =
        |body: &[u8]| attribute(body, CHARDEV_NUMBER)?.try_into().ok().map(u64::from_ne_bytes);
    let request = new_attribute(CHARDEV_TYPE, b"rdma_cm\0");
    netlink::ask_by(Some(RDMA), (GET_CHARDEV, libc::NLM_F_ACK), &request, number).ok()?.pop()
}

/// The kernel's announcements of devices.
pub struct DeviceNews(pub Hidden);

impl DeviceNews {
    pub fn watch() -> Option<Self> {
        netlink::watch_devices().ok().map(Self)
    }

    /// Takes what has come, and returns whether any of it may concern an RDMA device.
    pub fn take(&self) -> bool {
        let (mut bytes, mut matters) = ([0; 2048], false);
        loop {
            match rustix::net::recv(&self.0, &mut bytes, RecvFlags::DONTWAIT) {
                Ok((length, _)) => {
                    matters |= bytes[..length]
                        .split(|byte| *byte == 0)
                        .any(|it| it.starts_with(b"SUBSYSTEM=infiniband"))
                }
                Err(rustix::io::Errno::NOBUFS) => matters = true,
                Err(_) => return matters,
            }
        }
    }
}
