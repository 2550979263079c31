//! The structures of `<rdma/rdma_user_cm.h>`, ABI version 4. Byte arrays are big-endian.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A `struct sockaddr_in6`, which also holds a `struct sockaddr_in`.
pub type IpSockaddr = [u8; 28];
/// A `struct sockaddr_storage`.
pub type Sockaddr = [u8; 128];

macro_rules! layouts {
    ($($name:ident ($size:literal) { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

layouts! {
    Header (8) { command: u32, in_len: u16, out_len: u16 }

    CreateId (24) { uid: u64, response: u64, port_space: u16, qp_type: u8, reserved: [u8; 5] }
    // Several commands are a response's address, a handle and at most one argument.
    HandleWithResponse (16) { response: u64, id: u32, argument: u32 }
    // And several are a handle and at most one argument.
    HandleWithArgument (8) { id: u32, argument: u32 }
    GetEvent (8) { response: u64 }

    BindIp (40) { response: u64, address: IpSockaddr, id: u32 }
    Bind (136) { id: u32, size: u16, reserved: u16, address: Sockaddr }
    ResolveIp (64) { source: IpSockaddr, destination: IpSockaddr, id: u32, timeout_ms: u32 }
    ResolveAddr (272) {
        id: u32,
        timeout_ms: u32,
        source_size: u16,
        destination_size: u16,
        reserved: u32,
        source: Sockaddr,
        destination: Sockaddr,
    }

    ConnParam (272) {
        qp_num: u32,
        qkey: u32,
        private_data: [u8; 256],
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }
    Ece (8) { vendor_id: u32, options: u32 }
    Connect (288) { param: ConnParam, id: u32, reserved: u32, ece: Ece }
    Accept (296) { uid: u64, connect: Connect }
    Reject (264) {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: [u8; 256],
    }

    SetOption (24) { value: u64, id: u32, level: u32, name: u32, len: u32 }
    JoinIp (48) { response: u64, uid: u64, address: IpSockaddr, id: u32 }
    Join (152) { response: u64, uid: u64, id: u32, size: u16, flags: u16, address: Sockaddr }
    // The rest of its union is never read.
    WriteEvent (24) { id: u32, reserved: u32, event: u32, status: i32, argument: u64 }

    AhAttr (32) {
        destination: [u8; 16],
        flow_label: u32,
        gid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        reserved: u8,
        lid: u16,
        service_level: u8,
        path_bits: u8,
        rate: u8,
        is_global: u8,
        port: u8,
        reserved_too: u8,
    }
    UdParam (304) {
        qp_num: u32,
        qkey: u32,
        route: AhAttr,
        private_data: [u8; 256],
        private_data_len: u8,
        reserved: [u8; 7],
    }
    EventResponse (336) {
        uid: u64,
        id: u32,
        event: u32,
        status: i32,
        // A `ConnParam`, a `UdParam` or a written event's argument.
        param: [u8; 304],
        reserved: u32,
        ece: Ece,
    }

    QpAttr (144) {
        mask: u32,
        state: u32,
        current_state: u32,
        mtu: u32,
        migration_state: u32,
        qkey: u32,
        receive_psn: u32,
        send_psn: u32,
        remote_qp_num: u32,
        access: u32,
        route: AhAttr,
        alternate_route: AhAttr,
        capacities: [u32; 5],
        pkey_index: u16,
        alternate_pkey_index: u16,
        notify_drained: u8,
        draining: u8,
        initiator_depth: u8,
        responder_resources: u8,
        min_rnr_timer: u8,
        port: u8,
        ack_timeout: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        alternate_port: u8,
        alternate_timeout: u8,
        reserved: [u8; 5],
    }

    UserPath (64) {
        destination: [u8; 16],
        source: [u8; 16],
        lids: [u8; 4],
        raw_traffic: u32,
        flow_label: [u8; 4],
        reversible: u32,
        mtu: u32,
        pkey: [u8; 2],
        hop_limit: u8,
        traffic_class: u8,
        path_count: u8,
        service_level: u8,
        mtu_selector: u8,
        rate_selector: u8,
        rate: u8,
        lifetime_selector: u8,
        packet_lifetime: u8,
        preference: u8,
    }
    RouteResponse (208) {
        guid: [u8; 8],
        paths: [UserPath; 2],
        source: IpSockaddr,
        destination: IpSockaddr,
        path_count: u32,
        port: u8,
        reserved: [u8; 3],
        device_index: u32,
        reserved_too: u32,
    }
    AddrResponse (280) {
        guid: [u8; 8],
        port: u8,
        reserved: u8,
        pkey: [u8; 2],
        source_size: u16,
        destination_size: u16,
        source: Sockaddr,
        destination: Sockaddr,
        device_index: u32,
        reserved_too: u32,
    }
    // A `struct ib_path_rec_data`: flags, then a path record as the subnet manager packs it.
    PackedPath (72) {
        flags: u32,
        reserved: u32,
        service_id: [u8; 8],
        destination: [u8; 16],
        source: [u8; 16],
        lids: [u8; 4],
        flow_label_and_hop_limit: [u8; 4],
        traffic_class: u8,
        reversible_and_count: u8,
        pkey: [u8; 2],
        service_level: [u8; 2],
        mtu: u8,
        rate: u8,
        packet_lifetime: u8,
        preference: u8,
        reserved_too: [u8; 6],
    }
    PathResponse (80) { path_count: u32, reserved: u32, path: PackedPath }
}
