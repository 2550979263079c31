//! Stand-ins for the files that the kernel's RDMA subsystem puts under `/dev`, `/sys` and `/proc`.
//!
//! They are a real tree in the fabric's folder, named after its contents. A tree never changes, so
//! a process writes one only if no other has, and nobody sees half of one.

use rustix::fs::{Mode, OFlags};
use softcm_abi::{DEFAULT_PKEY, PortState};
use softcm_fabric::{DeviceEntry, Folder};
use softcm_node::Node;
use softcm_os::shareable::file_size_limit;
use softcm_verbs::Port;
use std::ffi::CString;
use std::hash::BuildHasher;
use std::io::Result;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/class/infiniband";
const VERBS_NODES: &str = "/sys/class/infiniband_verbs";
const CHANNEL_NODE: &str = "/sys/class/misc/rdma_cm";
const DEVICE_FILES: &str = "/dev/infiniband";
const SETTINGS: &str = "/proc/sys/net/rdma_ucm";
const ROOTS: [&str; 5] = [DEVICES, VERBS_NODES, CHANNEL_NODE, DEVICE_FILES, SETTINGS];

/// Whether an absolute path is one of these. Async-signal-safe.
pub(crate) fn is_kernel_path(path: &[u8]) -> bool {
    ROOTS.iter().any(|root| matches!(path.strip_prefix(root.as_bytes()), Some([] | [b'/', ..])))
}

/// The device number of a channel. On a host with real RDMA, librdmacm knows the real one.
pub(crate) fn channel_device_number() -> libc::dev_t {
    let real = || {
        let file = rustix::fs::open(
            format!("{CHANNEL_NODE}/dev"),
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        let mut text = [0; 32];
        let length = rustix::io::read(file, &mut text).ok()?;
        let (major, minor) = str::from_utf8(&text[..length]).ok()?.trim().split_once(':')?;
        Some(rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?))
    };
    let node = || Some(rustix::fs::stat(format!("{DEVICE_FILES}/rdma_cm")).ok()?.st_rdev);
    real().or_else(node).unwrap_or(rustix::fs::makedev(10, 121))
}

/// A device's folder in sysfs.
pub(crate) fn device_folder(device: &DeviceEntry) -> String {
    format!("{DEVICES}/{}", device.name)
}

/// The name of its file in `/dev/infiniband`.
pub(crate) fn node_name(device: &DeviceEntry) -> String {
    format!("uverbs{}", device.position)
}

pub(crate) fn node_folder(device: &DeviceEntry) -> String {
    format!("{VERBS_NODES}/{}", node_name(device))
}

/// The file that stands in for one of [the kernel's](is_kernel_path).
pub(crate) fn stand_in(node: &Node, path: &[u8]) -> rustix::io::Result<CString> {
    use rustix::io::Errno;
    let mut tree = Tree::new();
    node.devices().iter().for_each(|device| tree.add_device(node, device));
    let root = tree
        .root_in(node.registry().folder())
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    CString::new([root.as_os_str().as_encoded_bytes(), path].concat()).or(Err(Errno::INVAL))
}

#[derive(Hash)]
enum Content {
    Line(String),
    CharacterDevice,
}

#[derive(Hash)]
struct Tree(Vec<(String, Content)>);

fn in_groups(octets: &[u8]) -> String {
    octets
        .chunks(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]))
        .collect::<Vec<_>>()
        .join(":")
}

impl Tree {
    fn new() -> Self {
        let mut tree = Self(vec![(format!("{DEVICE_FILES}/rdma_cm"), Content::CharacterDevice)]);
        tree.add(CHANNEL_NODE, [("abi_version", "4")]);
        tree.add(VERBS_NODES, [("abi_version", "6")]);
        tree.add(SETTINGS, [("max_backlog", "1024")]);
        tree
    }

    fn add<const N: usize>(&mut self, folder: &str, files: [(&str, &str); N]) {
        self.0.extend(
            files.map(|(name, line)| (format!("{folder}/{name}"), Content::Line(line.into()))),
        );
    }

    fn add_device(&mut self, node: &Node, device: &DeviceEntry) {
        let attributes = node.port().attributes(node.card());
        let is_active = node.port().state == PortState::Active;
        let (folder, guid) = (device_folder(device), in_groups(&device.guid.to_be_bytes()));
        self.0.push((format!("{DEVICE_FILES}/{}", node_name(device)), Content::CharacterDevice));
        self.add(&node_folder(device), [("ibdev", &device.name)]);
        self.add(
            &folder,
            [
                ("node_type", "1: CA"),
                ("node_desc", "softcm"),
                ("node_guid", &guid),
                ("sys_image_guid", &guid),
                ("fw_ver", node.card().firmware),
            ],
        );
        let port = format!("{folder}/ports/1");
        self.add(
            &port,
            [
                ("state", if is_active { "4: ACTIVE" } else { "1: DOWN" }),
                ("phys_state", if is_active { "5: LinkUp" } else { "3: Disabled" }),
                ("link_layer", "Ethernet"),
                ("rate", &format!("{} Gb/sec (4X EDR)", Port::SPEED_IN_100_MBPS / 10)),
                ("cap_mask", &format!("{:#010x}", attributes.port_cap_flags)),
                ("lid", "0x0"),
                ("lid_mask_count", "0"),
                ("sm_lid", "0x0"),
                ("sm_sl", "0"),
                ("pkeys/0", &format!("{:#06x}", DEFAULT_PKEY)),
            ],
        );
        for (index, entry) in node.gids(device.guid) {
            self.add(
                &port,
                [
                    (&format!("gids/{index}"), &in_groups(&entry.gid.octets())),
                    (&format!("gid_attrs/types/{index}"), "RoCE v2"),
                    (&format!("gid_attrs/ndevs/{index}"), &entry.interface_name),
                ],
            );
        }
    }

    /// The folder that stands for `/`.
    fn root_in(&self, fabric: &Folder) -> Result<PathBuf> {
        let root =
            fabric.path().join(format!("files-{:016x}", rustc_hash::FxBuildHasher.hash_one(self)));
        if !root.exists() {
            let draft = tempfile::tempdir_in(fabric.path())?;
            self.write(draft.path())?;
            match std::fs::rename(draft.path(), &root) {
                Err(error) if !root.exists() => return Err(error),
                _ => {}
            }
        }
        Ok(root)
    }

    fn write(&self, root: &Path) -> Result<()> {
        let make_folder =
            |path: &Path| std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        make_folder(&root.join(&DEVICES[1..]))?;
        for (name, content) in &self.0 {
            let path = root.join(&name[1..]);
            make_folder(path.parent().unwrap_or(root))?;
            match content {
                // Writing past the limit would raise SIGXFSZ.
                Content::Line(line) if line.len() as u64 >= file_size_limit() => {
                    return Err(rustix::io::Errno::FBIG.into());
                }
                Content::Line(line) => std::fs::write(path, format!("{line}\n"))?,
                Content::CharacterDevice => symlink("/dev/null", path)?,
            }
        }
        Ok(())
    }
}
