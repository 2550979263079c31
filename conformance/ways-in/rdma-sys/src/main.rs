//! `rdma-sys-client HOST PORT`: exchanges one message with the stock `rdma_server`.
//! It compiles only if softcm and `rdma-sys` agree on the C layouts.

use rdma_sys::*;
use std::ffi::{CString, c_int};
use std::io::Error;
use std::mem::zeroed;
use std::ptr::null_mut;

include!(concat!(env!("OUT_DIR"), "/layouts.rs"));

const MESSAGE: usize = 16;

#[track_caller]
fn check(result: c_int) {
    assert_eq!(result, 0, "{}", Error::last_os_error());
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).flat_map(CString::new).collect();
    let [host, port] = &words[..] else { panic!("usage: rdma-sys-client HOST PORT") };
    let mut bytes = [0xffu8; 2 * MESSAGE];
    let (inbox, outbox) = (bytes.as_mut_ptr(), bytes.as_mut_ptr().wrapping_add(MESSAGE));

    // SAFETY: zero is valid for these C structures, each pointer comes from a call that was checked,
    // and `bytes` outlives its registration.
    unsafe {
        let hints =
            rdma_addrinfo { ai_port_space: rdma_port_space::RDMA_PS_TCP as c_int, ..zeroed() };
        let (mut address, mut id) = (null_mut(), null_mut());
        check(rdma_getaddrinfo(host.as_ptr(), port.as_ptr(), &hints, &mut address));
        let cap = ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: 1,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let mut shape = ibv_qp_init_attr { cap, sq_sig_all: 1, ..zeroed() };
        check(rdma_create_ep(&mut id, address, null_mut(), &mut shape));
        let region = rdma_reg_msgs(id, inbox.cast(), 2 * MESSAGE);
        assert!(!region.is_null(), "{}", Error::last_os_error());
        check(rdma_post_recv(id, null_mut(), inbox.cast(), MESSAGE, region));
        check(rdma_connect(id, null_mut()));
        check(rdma_post_send(id, null_mut(), outbox.cast(), MESSAGE, region, 0));

        let mut completion: ibv_wc = zeroed();
        assert_eq!(rdma_get_send_comp(id, &mut completion), 1);
        assert_eq!(completion.status, ibv_wc_status::IBV_WC_SUCCESS);
        assert_eq!(rdma_get_recv_comp(id, &mut completion), 1);
        assert_eq!(completion.status, ibv_wc_status::IBV_WC_SUCCESS);
        assert_eq!(completion.byte_len as usize, MESSAGE);

        check(rdma_disconnect(id));
        check(rdma_dereg_mr(region));
        rdma_destroy_ep(id);
        rdma_freeaddrinfo(address);
    }
    assert_eq!(bytes[..MESSAGE], [0; MESSAGE], "the server answers with zeros");
    println!("{LAYOUT_CHECKS} sizes and offsets agree; exchanged a message");
}
