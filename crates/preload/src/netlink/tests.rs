use super::answers::{Device, Fabric, replies};
use super::message::Attribute::*;
use super::message::{Body, DONE, ERROR, HEADER_LEN, NLDEV, Request, command};
use libc::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST};
use rustix::io::{Errno, Result};
use softcm_fabric::{Folder, Registry};
use softcm_lab_agent::resources::{Details, Owner, Resource};
use softcm_verbs::{Card, LinkState, Port};

const INDEX: u32 = 3;
const REGIONS: u32 = 1000;

/// One device with no carrier, and two processes with many regions.
struct Sample {
    is_privileged: bool,
}

impl Fabric for Sample {
    fn devices(&self) -> Result<Vec<Device>> {
        let temporary = tempfile::tempdir().unwrap();
        let entry = Registry::create(&Folder::at(temporary.path()))?.devices().next().unwrap();
        let port =
            Port::on(LinkState::NoCarrier, softcm_abi::Mtu::B4096).attributes(&Card::DEFAULT);
        Ok(vec![Device { index: INDEX, entry, card: Card::DEFAULT, port, first_gid: None }])
    }

    fn counters(&self, _device: &Device) -> Result<Vec<(&'static str, u64)>> {
        Ok(Vec::new())
    }

    fn owners(&self) -> Result<Vec<Owner>> {
        let details = Details::Region { pd: 0, lkey: 0x1234, rkey: 0x1234, length: 64 };
        let region = |handle| Resource { device: Some(INDEX), handle, details: details.clone() };
        let owner =
            |slot| Owner { pid: 100 + slot, slot, resources: (0..REGIONS).map(region).collect() };
        Ok(vec![owner(0), owner(1)])
    }

    fn is_privileged(&self) -> bool {
        self.is_privileged
    }
}

fn request(code: u16, flags: i32, body: Body) -> Vec<u8> {
    let blank = Request { kind: 0, flags: 0, sequence: 7, bytes: &[] };
    blank.reply(NLDEV + code, NLM_F_REQUEST | flags, 0, &body.0)
}

fn ask(code: u16, flags: i32, body: Body) -> Vec<Vec<u8>> {
    replies(&request(code, flags, body), 9, &Sample { is_privileged: false })
}

fn parsed(reply: &[u8]) -> Request<'_> {
    Request::all(reply).next().unwrap()
}

fn failure(reply: &[u8]) -> (u16, Errno) {
    let status = i32::from_ne_bytes(*reply[HEADER_LEN..].first_chunk().unwrap());
    (parsed(reply).kind, Errno::from_raw_os_error(-status))
}

fn on_device() -> Body {
    Body::default().u32(DeviceIndex, INDEX)
}

#[test]
fn a_port_shows_its_present_state() {
    let replies = ask(command::PORT_GET, 0, on_device().u32(PortIndex, 1));
    let states = [PortState, PhysicalState].map(|state| parsed(&replies[0]).attribute(state));
    assert_eq!(states, [Some(&[1][..]), Some(&[2][..])]);
    let replies = ask(command::PORT_GET, 0, on_device().u32(PortIndex, 2));
    assert_eq!(failure(&replies[0]), (ERROR, Errno::INVAL));
}

#[test]
fn a_long_list_comes_whole_in_messages_that_fit_a_page() {
    let replies = ask(command::RES_MR_GET, NLM_F_DUMP, on_device());
    assert!(replies.iter().all(|reply| reply.len() <= 4096));
    assert_eq!(parsed(replies.last().unwrap()).kind, DONE);
    let tables = replies.iter().filter_map(|reply| parsed(reply).attribute(Regions));
    let count = |table: &[u8]| table.len() / usize::from(u16::from_ne_bytes([table[0], table[1]]));
    assert_eq!(tables.map(count).sum::<usize>(), 2 * REGIONS as usize);
}

#[test]
fn numbers_tell_processes_apart_and_keys_need_privilege() {
    for is_privileged in [false, true] {
        let asked = request(command::RES_MR_GET, 0, on_device().u32(RegionNumber, 1 << 20 | 5));
        let replies = replies(&asked, 9, &Sample { is_privileged });
        assert_eq!(parsed(&replies[0]).number(Pid), Ok(Some(101)));
        assert_eq!(parsed(&replies[0]).number(RemoteKey), Ok(is_privileged.then_some(0x1234)));
    }
    let replies = ask(command::RES_MR_GET, 0, on_device().u32(RegionNumber, REGIONS));
    assert_eq!(failure(&replies[0]), (ERROR, Errno::NOENT));
}

#[test]
fn the_channel_has_no_number_for_librdmacm_to_fall_back_on() {
    let replies = ask(command::GET_CHARDEV, 0, Body::default().text(NodeKind, "rdma_cm"));
    let number = 0_u64.to_ne_bytes();
    assert_eq!(parsed(&replies[0]).attribute(NodeNumber), Some(&number[..]));
}

#[test]
fn every_command_survives_any_value_of_an_attribute() {
    let values: [&[u8]; 4] = [&[], &[1], &[0; 4], &[0xff; 8]];
    let attributes = [DeviceIndex, PortIndex, NodeKind, QpNumber, RegionNumber, CountedResource];
    for (code, flags) in (0..32).flat_map(|code| [(code, NLM_F_ACK), (code, NLM_F_DUMP)]) {
        for (attribute, value) in attributes.iter().flat_map(|it| values.map(|value| (*it, value)))
        {
            let replies = ask(code, flags, on_device().bytes(attribute, value));
            let last = parsed(replies.last().unwrap()).kind;
            assert!([ERROR, DONE].contains(&last), "{code} with {attribute:?} = {value:?}");
        }
    }
}

#[test]
fn damaged_requests_are_survived_and_short_ones_ignored() {
    let whole = request(command::GET_CHARDEV, 0, on_device().text(NodeKind, "uverbs"));
    for (at, byte) in (0..whole.len()).flat_map(|at| [(at, 0), (at, 5), (at, 0x80)]) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        assert!(replies(&damaged, 9, &Sample { is_privileged: true }).len() <= 2);
        assert!(replies(&whole[..at], 9, &Sample { is_privileged: true }).is_empty());
    }
}
