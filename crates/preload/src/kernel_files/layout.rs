//! Which folders, links and files there are.

use super::value::{COUNTERS, Live, Value, cpu_mask, in_groups};
use super::*;
use rustix::fs::{Mode, OFlags, major, minor};
use softcm_abi::{DEFAULT_PKEY, Mtu};
use softcm_node::Node;
use softcm_verbs::limits::GID_TABLE_LEN;
use softcm_verbs::{Card, Port};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Folder,
    Link(String),
    File(Value),
    Device(libc::dev_t),
}

/// A device, and the network interface that it is on.
type Attached = (DeviceEntry, Option<String>);

pub(crate) struct Layout {
    devices: Vec<Attached>,
    /// By path, so a folder comes before what it holds. The roots' ancestors are here too.
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) digest: u64,
}

fn online_cpus() -> Option<String> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open("/sys/devices/system/cpu/online", flags, Mode::empty()).ok()?;
    let mut text = [0; 512];
    let length = rustix::io::read(file, &mut text).ok()?;
    Some(str::from_utf8(&text[..length]).ok()?.trim().to_owned())
}

/// The way from the folder of `link` to `target`. As in sysfs, it ends in the target's name.
fn relative(link: &str, target: &str) -> String {
    let [from, to] = [link, target].map(|path| path.split('/').collect::<Vec<_>>());
    let parents = from[..from.len() - 1].iter().zip(&to[..to.len() - 1]);
    let shared = parents.take_while(|(one, other)| one == other).count();
    "../".repeat(from.len() - 1 - shared) + &to[shared..].join("/")
}

impl Layout {
    /// For the devices that are plugged in now.
    pub(crate) fn current(node: &Node) -> Arc<Self> {
        // Nobody waits for this lock, since a forked child may find it held for good.
        static LAST: Mutex<Option<Arc<Layout>>> = Mutex::new(None);
        let attach = |device: DeviceEntry| {
            let interface = node.gid(device.guid, 0).map(|entry| entry.interface_name);
            (device, interface)
        };
        let devices: Vec<_> = node.devices().into_iter().map(attach).collect();
        let last = LAST.try_lock().ok().and_then(|last| last.clone());
        last.filter(|last| last.devices == devices).unwrap_or_else(|| {
            let layout = Arc::new(Self::new(node.card(), devices));
            if let Ok(mut last) = LAST.try_lock() {
                *last = Some(layout.clone());
            }
            layout
        })
    }

    pub(super) fn new(card: &Card, devices: Vec<Attached>) -> Self {
        let mut layout = Self { devices: Vec::new(), entries: BTreeMap::new(), digest: 0 };
        layout.add(DEVICES.into(), Entry::Folder);
        layout.add(CARDS.into(), Entry::Folder);
        layout.add_files(VERBS_NODES, [("abi_version", "6")]);
        layout.add_files(SETTINGS, [("max_backlog", "1024")]);
        layout.add_member(CHANNEL_LINK, CHANNEL_NODE);
        layout.add_node(CHANNEL_NODE, "rdma_cm", channel_device_number(), CHANNEL_ABI);
        for (device, interface) in &devices {
            layout.add_device(card, device, interface.as_deref());
        }
        Self { digest: rustc_hash::FxBuildHasher.hash_one(&layout.entries), devices, ..layout }
    }

    pub(crate) fn get(&self, path: &[u8]) -> Option<&Entry> {
        self.entries.get(str::from_utf8(path).ok()?)
    }

    fn add(&mut self, path: String, entry: Entry) {
        if let Some((parent, _)) = path.rsplit_once('/')
            && !parent.is_empty()
            && !self.entries.contains_key(parent)
        {
            self.add(parent.into(), Entry::Folder);
        }
        self.entries.insert(path, entry);
    }

    fn add_files<const N: usize>(&mut self, folder: &str, files: [(&str, &str); N]) {
        for (name, text) in files {
            self.add(format!("{folder}/{name}"), Entry::File(Value::Fixed(text.into())));
        }
    }

    fn add_link(&mut self, link: &str, target: &str) {
        self.add(link.into(), Entry::Link(relative(link, target)));
    }

    /// A class and its member point at each other.
    fn add_member(&mut self, in_class: &str, folder: &str) {
        self.add_link(in_class, folder);
        let class = in_class.rsplit_once('/').map_or("", |(class, _)| class);
        self.add_link(&format!("{folder}/subsystem"), class);
    }

    /// A character device, and the folder that describes it.
    fn add_node(&mut self, folder: &str, name: &str, number: libc::dev_t, abi: u64) {
        let (major, minor) = (major(number), minor(number));
        let event =
            format!("MAJOR={major}\nMINOR={minor}\nDEVNAME=infiniband/{name}\nDEVMODE=0666");
        self.add(format!("{DEVICE_FILES}/{name}"), Entry::Device(number));
        self.add_files(
            folder,
            [
                ("abi_version", &abi.to_string()),
                ("dev", &format!("{major}:{minor}")),
                ("uevent", &event),
            ],
        );
    }

    fn add_device(&mut self, card: &Card, device: &DeviceEntry, interface: Option<&str>) {
        let parent = format!("{CARDS}/softcm.{}", device.position);
        let cpus = online_cpus().unwrap_or_else(|| "0".into());
        self.add_link(&format!("{parent}/subsystem"), "/sys/bus/platform");
        self.add_files(
            &parent,
            [
                ("modalias", "platform:softcm"),
                ("uevent", "MODALIAS=platform:softcm"),
                ("numa_node", "-1"),
                ("local_cpulist", &cpus),
                ("local_cpus", &cpu_mask(&cpus)),
            ],
        );

        let verbs = format!("{parent}/infiniband_verbs/{}", node_name(device));
        self.add_member(&node_folder(device), &verbs);
        self.add_link(&format!("{verbs}/device"), &parent);
        self.add_node(&verbs, &node_name(device), node_device_number(device), DRIVER_ABI);
        self.add_files(&verbs, [("ibdev", &device.name)]);

        let folder = format!("{parent}/infiniband/{}", device.name);
        let guid = in_groups(&device.guid.to_be_bytes());
        self.add_member(&device_folder(device), &folder);
        self.add_link(&format!("{folder}/device"), &parent);
        self.add_files(
            &folder,
            [
                ("node_type", "1: CA"),
                ("node_desc", "softcm"),
                ("node_guid", &guid),
                ("sys_image_guid", &guid),
                ("fw_ver", card.firmware),
                ("uevent", &format!("NAME={}", device.name)),
            ],
        );
        if let Some(name) = interface {
            self.add_files(&folder, [("parent", name)]);
            self.add_link(&format!("{parent}/net/{name}"), &format!("/sys/class/net/{name}"));
        }
        self.add_port(card, device.guid, &format!("{folder}/ports/1"));
    }

    fn add_port(&mut self, card: &Card, guid: u64, port: &str) {
        let capabilities = Port::active(Mtu::B4096).attributes(card).port_cap_flags;
        self.add_files(
            port,
            [
                ("link_layer", "Ethernet"),
                ("rate", &format!("{} Gb/sec (4X EDR)", Port::SPEED_IN_100_MBPS / 10)),
                ("cap_mask", &format!("{capabilities:#010x}")),
                ("lid", "0x0"),
                ("lid_mask_count", "0"),
                ("sm_lid", "0x0"),
                ("sm_sl", "0"),
                ("pkeys/0", &format!("{DEFAULT_PKEY:#06x}")),
                // For how many milliseconds a counter may be out of date.
                ("hw_counters/lifespan", "0"),
            ],
        );
        let mut add = |name: &str, live| {
            self.add(format!("{port}/{name}"), Entry::File(Value::Live(guid, live)));
        };
        add("state", Live::State);
        add("phys_state", Live::PhysicalState);
        for (name, counter) in COUNTERS {
            add(&format!("hw_counters/{name}"), Live::Counter(counter));
        }
        for index in 0..GID_TABLE_LEN {
            add(&format!("gids/{index}"), Live::Gid(index));
            add(&format!("gid_attrs/types/{index}"), Live::GidType(index));
            add(&format!("gid_attrs/ndevs/{index}"), Live::GidInterface(index));
        }
    }
}

#[test]
fn links_are_relative_and_end_in_a_name() {
    assert_eq!(relative(CHANNEL_LINK, CHANNEL_NODE), "../../devices/virtual/misc/rdma_cm");
    assert_eq!(relative("/sys/card/infiniband/one/device", "/sys/card"), "../../../card");
}
