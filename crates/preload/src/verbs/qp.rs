//! Queue pairs: making, changing and destroying them.

use super::context::{ContextPtr, Pd};
use super::cq::Cq;
use super::post_ex::{self, Batch};
use super::srq::Srq;
use super::tracking;
use super::{Handled, Head, Section, create_at, destroy, handled};
use crate::boundary::{Error, Result, require, status};
use crate::process::{self, Owner};
use softcm_abi::{
    QpInitMask, QpMask, QpState, QpType, SendOps, ibv_qp, ibv_qp_attr, ibv_qp_cap, ibv_qp_ex,
    ibv_qp_init_attr, ibv_qp_init_attr_ex,
};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Verb};
use softcm_node::Node;
use softcm_verbs::{QpSpec, Qpn};
use std::ffi::c_int;

#[repr(C)]
pub(super) struct Qp {
    pub head: Head<ibv_qp_ex>,
    pub owner: Owner,
    pub number: Qpn,
    pub service: QpType,
    pub batch: Section<Batch>,
    is_extended: bool,
    cap: ibv_qp_cap,
    sq_sig_all: c_int,
}

handled!(Qp: qp_base.handle == |qp| qp.number.0);

impl Qp {
    pub(super) fn max_send_sge(&self) -> u32 {
        self.cap.max_send_sge
    }
}

/// # Safety
///
/// The queues that `wanted` names are ours, or null.
unsafe fn create(
    pd: &Pd,
    wanted: &mut ibv_qp_init_attr,
    operations: Option<SendOps>,
) -> Result<Box<Qp>> {
    let (node, pd_id) = pd.check_handle()?.id()?;
    let service = node.card().service(wanted.qp_type, &wanted.cap)?;
    require(
        operations.is_none_or(|operations| node.card().operations(service).contains(operations)),
        Error::Unsupported("an operation of send_ops_flags"),
    )?;
    // SAFETY: as the caller promises.
    let (send_cq, recv_cq, srq) = unsafe {
        (
            wanted.send_cq.cast::<Cq>().as_ref(),
            wanted.recv_cq.cast::<Cq>().as_ref(),
            wanted.srq.cast::<Srq>().as_ref(),
        )
    };
    let id_of = |cq: Option<&Cq>| {
        cq.ok_or(Error::BadArgument("send_cq or recv_cq"))
            .and_then(|cq| cq.check_handle()?.owner.node().map(|_| cq.id))
    };
    let (send_cq, recv_cq) = (id_of(send_cq)?, id_of(recv_cq)?);
    let srq = srq.map(|srq| srq.check_handle()?.owner.node().map(|_| srq.id)).transpose()?;
    create_at(|cookie| {
        let spec = QpSpec {
            service,
            pd: pd_id,
            send_cq,
            recv_cq,
            srq,
            cap: wanted.cap,
            signal_all: wanted.sq_sig_all != 0,
            cookie,
        };
        let number;
        (number, wanted.cap) = node.with_engine(|engine| engine.create_qp(spec))?;
        let qp_base = ibv_qp {
            context: pd.context.as_ptr(),
            qp_context: wanted.qp_context,
            pd: pd.as_ptr(),
            send_cq: wanted.send_cq,
            recv_cq: wanted.recv_cq,
            srq: wanted.srq,
            handle: number.0,
            qp_num: number.0,
            state: QpState::Reset as u32,
            qp_type: wanted.qp_type,
            ..ibv_qp::default()
        };
        Ok(Qp {
            head: Head::new(ibv_qp_ex { qp_base, ..post_ex::table() }),
            owner: Owner(node),
            number,
            service,
            batch: Section::default(),
            is_extended: operations.is_some(),
            cap: wanted.cap,
            sq_sig_all: wanted.sq_sig_all,
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_qp(pd: &Pd, wanted: &mut ibv_qp_init_attr) -> *mut Qp {
    // SAFETY: these are the program's arguments.
    tracking::make(pd.context, || unsafe { create(pd, wanted, None) })
}

#[entry_point]
pub(super) unsafe extern "C" fn create_qp_ex(
    context: ContextPtr,
    wanted: *mut ibv_qp_init_attr_ex,
) -> *mut Qp {
    // SAFETY: the last fields are read only if the mask says that the program has them, and the
    // first are those of an `ibv_qp_init_attr`.
    tracking::make(context, || unsafe {
        let mask = QpInitMask::from_bits((*wanted).comp_mask)
            .ok_or(Error::Unsupported("a bit of comp_mask"))?;
        require(
            !mask.contains(QpInitMask::CREATE_FLAGS) || (*wanted).create_flags == 0,
            Error::Unsupported("create_flags"),
        )?;
        let known = |flags: u64| {
            u32::try_from(flags)
                .ok()
                .and_then(SendOps::from_bits)
                .ok_or(Error::Unsupported("a bit of send_ops_flags"))
        };
        let operations = mask
            .contains(QpInitMask::SEND_OPS_FLAGS)
            .then(|| known((*wanted).send_ops_flags))
            .transpose()?;
        require(mask.contains(QpInitMask::PD), Error::BadArgument("pd"))?;
        create(
            (*wanted).pd.cast::<Pd>().as_ref().ok_or(Error::BadArgument("pd"))?,
            &mut *wanted.cast(),
            operations,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_qp_to_qp_ex(qp: &Qp) -> Option<&Qp> {
    qp.is_extended.then_some(qp)
}

impl Qp {
    /// Runs a call on this QP that a fault rule can name.
    pub(super) fn attempt<T>(&self, call: Call, act: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        let node = self.check_handle()?.owner.node()?;
        process::attempt(call, Some(Address::of(self)), || act(node))
    }

    fn show_state(&self, state: u32) {
        // SAFETY: libibverbs writes this field at the same moments, and as carelessly.
        unsafe { (*self.head.as_ptr()).qp_base.state = state };
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_modify_qp(qp: &Qp, wanted: &ibv_qp_attr, mask: u32) -> c_int {
    status(Verb::on("ibv_modify_qp", qp), || {
        let state = qp.attempt(Call::ModifyQp, |node| node.modify_qp(qp.number, wanted, mask))?;
        if mask & QpMask::STATE.bits() != 0 {
            qp.show_state(state as u32);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_qp(
    qp: &Qp,
    attributes: &mut ibv_qp_attr,
    mask: u32,
    initial: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    status("ibv_query_qp", || {
        let node = qp.check_handle()?.owner.node()?;
        node.follow_devices();
        node.catch_up();
        *attributes = node.with_engine(|engine| engine.query_qp(qp.number))?;
        if mask & QpMask::STATE.bits() != 0 {
            qp.show_state(attributes.qp_state);
        }
        if let Some(initial) = initial {
            // SAFETY: the program may have changed these fields, but is not doing so now.
            let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } =
                unsafe { (*qp.head.as_ptr()).qp_base };
            let Qp { cap, sq_sig_all, .. } = *qp;
            *initial =
                ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    // SAFETY: the program has finished with it, once it has acknowledged its events.
    unsafe { destroy(qp, |qp| qp.owner.destroy(|node| node.destroy_qp(qp.number))) }
}

/// No order within a message is promised.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp_data_in_order(_qp: &Qp, _opcode: u32, _flags: u32) -> c_int {
    0
}
