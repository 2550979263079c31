//! The functions that softcm lacks. They exist so that none of our objects reaches the real library.

use crate::boundary::{Error, flag, pointer, status};
use std::ffi::{c_int, c_void};

/// The arguments are not looked at, so they need not be declared.
macro_rules! refuse {
    ($($convention:ident -> $result:ty: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $convention(stringify!($name), || Err(Error::Unsupported(stringify!($name))))
        }
    )*)*};
}

refuse! {
    pointer -> *mut c_void:
        ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm ibv_reg_dmabuf_mr
        ibv_alloc_dmah ibv_create_comp_cntr;
    status -> c_int:
        ibv_query_ece ibv_set_ece ibv_dealloc_dmah ibv_resolve_eth_l2_from_gid
        _ibv_query_comp_cntr_caps ibv_destroy_comp_cntr ibv_qp_attach_comp_cntr ibv_inc_comp_cntr
        ibv_inc_err_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_set_comp_cntr
        ibv_set_err_comp_cntr;
    flag -> c_int:
        ibv_dm_export_dmabuf_fd ibv_unimport_pd ibv_unimport_mr
        ibv_unimport_dm ibv_register_driver;
}
