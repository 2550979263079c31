//! Address handles and multicast groups.

use super::context::{ContextPtr, Pd};
use super::qp::Qp;
use super::tracking;
use super::{Handled, Head, destroy, handled};
use crate::boundary::{Error, Result, flag, require, status};
use crate::process::Owner;
use softcm_abi::{WcFlags, ibv_ah, ibv_ah_attr, ibv_global_route, ibv_wc};
use softcm_entry_point::entry_point;
use softcm_hooks::{Call, Verb};
use softcm_verbs::{AhId, GRH_LEN, Path};
use std::ffi::c_int;

#[repr(C)]
pub(super) struct Ah {
    head: Head<ibv_ah>,
    owner: Owner,
    pub id: AhId,
}

handled!(Ah: handle == |ah| ah.id.0);

fn create(pd: &Pd, address: &ibv_ah_attr) -> Result<Box<Ah>> {
    let (node, pd_id) = pd.id()?;
    let id = node.with_engine(|engine| engine.create_ah(pd_id, address))?;
    let head = Head::new(ibv_ah { context: pd.context.as_ptr(), pd: pd.as_ptr(), handle: id.0 });
    Ok(Box::new(Ah { head, owner: Owner(node), id }))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_ah(pd: &Pd, address: &ibv_ah_attr) -> *mut Ah {
    tracking::make(pd.context, || create(pd, address))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    // SAFETY: the program has finished with it.
    unsafe {
        destroy(ah, |ah| {
            ah.owner.destroy(|node| node.with_engine(|engine| engine.destroy_ah(ah.id)))
        })
    }
}

fn reply_address(
    context: ContextPtr,
    port_num: u8,
    completion: &ibv_wc,
    grh: Option<&[u8; GRH_LEN]>,
) -> Result<ibv_ah_attr> {
    let (node, _) = context.live()?;
    require(
        completion.wc_flags & WcFlags::GRH.bits() != 0,
        Error::BadArgument("the completion's IBV_WC_GRH"),
    )?;
    let grh = grh
        .and_then(Path::from_grh)
        .and_then(|path| {
            let back = node.route_back(context.device.guid, &path)?;
            Some(ibv_global_route { hop_limit: path.hop_limit, ..back })
        })
        .ok_or(Error::BadArgument("grh"))?;
    Ok(ibv_ah_attr { grh, sl: completion.sl, is_global: 1, port_num, ..ibv_ah_attr::default() })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_init_ah_from_wc(
    context: ContextPtr,
    port: u8,
    completion: &ibv_wc,
    grh: Option<&[u8; GRH_LEN]>,
    address: &mut ibv_ah_attr,
) -> c_int {
    flag("ibv_init_ah_from_wc", || {
        reply_address(context, port, completion, grh).map(|reply| *address = reply)
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: &Pd,
    completion: &ibv_wc,
    grh: Option<&[u8; GRH_LEN]>,
    port: u8,
) -> *mut Ah {
    tracking::make(pd.context, || create(pd, &reply_address(pd.context, port, completion, grh)?))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_attach_mcast(qp: &Qp, group: &[u8; 16], _lid: u16) -> c_int {
    status(Verb::on("ibv_attach_mcast", qp), || {
        qp.attempt(Call::AttachMcast, |node| {
            node.with_engine(|engine| engine.attach_multicast(qp.number, (*group).into()))
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_detach_mcast(qp: &Qp, group: &[u8; 16], _lid: u16) -> c_int {
    status(Verb::on("ibv_detach_mcast", qp), || {
        let node = qp.check_handle()?.owner.node()?;
        node.catch_up();
        node.with_engine(|engine| engine.detach_multicast(qp.number, (*group).into()))
    })
}
