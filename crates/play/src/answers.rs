//! Events and the results of queries in words. What depends on the device is left out.

use std::fmt::{Display, Write};

use softcm_cm_core::Errno;
use softcm_ucma_shim::layout::{
    AddrResponse, AhAttr, ConnParam, EventResponse, PathResponse, QpAttr, RouteResponse, UdParam,
};
use softcm_ucma_shim::sockaddr;
use zerocopy::FromBytes;

use crate::names;

/// Words of the form ` name=value`.
#[derive(Default)]
struct Words(String);

impl Words {
    fn show(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.0, " {name}={value}");
        self
    }

    fn if_set(&mut self, name: &str, value: impl Into<u32>) -> &mut Self {
        match value.into() {
            0 => self,
            value => self.show(name, value),
        }
    }

    fn hex_if_set(&mut self, name: &str, value: u32) -> &mut Self {
        if value == 0 { self } else { self.show(name, format_args!("{value:#x}")) }
    }

    fn qp(&mut self, number: u32) -> &mut Self {
        if number == 0 { self } else { self.show("qpn", names::of_qp(number)) }
    }

    /// Senders fill their data with 1, 2, 3 and so on. It shows how much of the field holds that.
    fn data(&mut self, field: &[u8; 256], length: u8) -> &mut Self {
        let field = &field[..length.into()];
        let counted = field.iter().zip(1..=u8::MAX).take_while(|&(&byte, n)| byte == n).count();
        if length > 0 {
            self.show("data", format_args!("{counted}/{length}"));
        }
        for (index, &byte) in field.iter().enumerate().skip(counted) {
            self.if_set(&format!("data[{index}]"), byte);
        }
        self
    }

    fn path_to(&mut self, route: &AhAttr) -> &mut Self {
        if route.is_global == 0 {
            return self;
        }
        self.show("dgid", names::of_gid(route.destination)).show("port", route.port);
        self.if_set("tos", route.traffic_class)
    }

    fn ends(&mut self, source: &[u8], destination: &[u8]) -> &mut Self {
        let name = |bytes| names::of_address(sockaddr::parse(bytes));
        self.show("src", name(source)).show("dst", name(destination))
    }

    fn gids(&mut self, source: [u8; 16], destination: [u8; 16]) -> &mut Self {
        self.show("sgid", names::of_gid(source)).show("dgid", names::of_gid(destination))
    }
}

/// All that follows the event's type and its ids.
pub(crate) fn event_details(event: &EventResponse, is_datagram: bool) -> String {
    const FITS: &str = "an event has room for either kind of parameters";
    let mut words = Words::default();
    match event.status {
        ..0 => words.show("status", format_args!("-{}", Errno(event.status.wrapping_neg()).name())),
        reason => words.if_set("status", reason.unsigned_abs()),
    };
    if is_datagram {
        let (param, _) = UdParam::read_from_prefix(&event.param).expect(FITS);
        words.qp(param.qp_num).hex_if_set("qkey", param.qkey).path_to(&param.route);
        words.data(&param.private_data, param.private_data_len);
    } else {
        let (param, _) = ConnParam::read_from_prefix(&event.param).expect(FITS);
        words.qp(param.qp_num);
        words.if_set("resources", param.responder_resources).if_set("depth", param.initiator_depth);
        words.if_set("retry", param.retry_count).if_set("rnr", param.rnr_retry_count);
        words.if_set("flow", param.flow_control).if_set("srq", param.srq);
        words.data(&param.private_data, param.private_data_len);
    }
    words.if_set("vendor", event.ece.vendor_id).if_set("ece", event.ece.options);
    words.0
}

/// The C library has no name for the kernel's ENOTSUPP, so neither has the C player.
pub(crate) fn error(errno: Errno) -> String {
    if errno == Errno::ENOTSUPP { "(unknown errno)".to_owned() } else { errno.name() }
}

pub(crate) fn events_fetched(count: u32) -> String {
    format!(" events={count}")
}

pub(crate) fn qp_attr(attr: QpAttr) -> String {
    let mut words = Words::default();
    words.hex_if_set("mask", attr.mask).if_set("access", attr.access).if_set("port", attr.port);
    words.hex_if_set("qkey", attr.qkey).qp(attr.remote_qp_num).path_to(&attr.route);
    words.if_set("resources", attr.responder_resources).if_set("depth", attr.initiator_depth);
    words.if_set("retry", attr.retry_count).if_set("rnr", attr.rnr_retry_count);
    words.if_set("rnr-timer", attr.min_rnr_timer).if_set("timeout", attr.ack_timeout);
    words.0
}

pub(crate) fn route(route: RouteResponse) -> String {
    let mut words = Words::default();
    words.ends(&route.source, &route.destination);
    if route.guid != [0; 8] {
        let path = &route.paths[0];
        words.show("port", route.port).show("paths", route.path_count);
        words.hex_if_set("pkey", u16::from_be_bytes(path.pkey).into());
        words.gids(path.source, path.destination);
        words.if_set("tos", path.traffic_class).if_set("lifetime", path.packet_lifetime);
    }
    words.0
}

pub(crate) fn addresses(both: AddrResponse) -> String {
    let mut words = Words::default();
    words.ends(&both.source, &both.destination);
    words.show("sizes", format_args!("{},{}", both.source_size, both.destination_size));
    words.if_set("port", both.port).hex_if_set("pkey", u16::from_be_bytes(both.pkey).into());
    words.0
}

pub(crate) fn paths(paths: PathResponse) -> String {
    let mut words = Words::default();
    words.show("paths", paths.path_count);
    if paths.path_count > 0 {
        words.hex_if_set("flags", paths.path.flags).gids(paths.path.source, paths.path.destination);
    }
    words.0
}
