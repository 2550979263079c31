//! Memory regions and windows.

use super::context::Pd;
use super::tracking;
use super::{Handled, Head, destroy, handled};
use crate::boundary::{Error, Report, Result, require, verb};
use crate::process::Owner;
use softcm_abi::{Access, MwType, Rereg, Span, ibv_mr, ibv_mw, ibv_mw_bind_info};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Notice, Registered, Verb};
use softcm_os::guard;
use softcm_verbs::{Binding, KeyId, RegionSpec};
use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};

/// `ibv_rereg_mr`'s result for arguments that the library itself refuses.
const REREG_BAD_INPUT: c_int = -1;
/// Its result for any refusal by the device.
const REREG_COMMAND_FAILED: c_int = -4;

#[unsafe(no_mangle)]
unsafe extern "C" fn softcm_recover(context: &mut libc::ucontext_t) -> bool {
    // SAFETY: the signal handler passes the context of its fault.
    unsafe { guard::recover(context) }
}

#[repr(C)]
pub(super) struct Mr {
    head: Head<ibv_mr>,
    owner: Owner,
    key: u32,
    /// As last registered.
    place: Cell<(Span, u64)>,
}

handled!(Mr: handle == |mr| KeyId::of(mr.key).0);

impl Mr {
    pub(super) fn registered(&self) -> Registered {
        let ((memory, iova), lkey) = (self.place.get(), self.key);
        let rkey = self.owner.0.card().rkey_of(lkey);
        Registered { mr: Address::of(self), lkey, rkey, iova, memory }
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_reg_mr(
    pd: &Pd,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the program is registering the range.
    let span = unsafe { Span::new(addr as u64, length as u64) };
    tracking::make(pd.context, || register(pd, span, addr as u64, access))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: &Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the program is registering the range.
    let span = unsafe { Span::new(addr as u64, length as u64) };
    tracking::make(pd.context, || register(pd, span, iova, access))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: &Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the program is registering the range.
    let span = unsafe { Span::new(addr as u64, length as u64) };
    tracking::make(pd.context, || register(pd, span, iova, access))
}

pub(super) fn register(pd: &Pd, span: Span, iova: u64, access: c_uint) -> Result<Box<Mr>> {
    let ((node, id), addr, length) =
        (pd.id()?, span.address() as *mut c_void, span.length() as usize);
    // Linux registers whole pages, at least one, and a card translates only page numbers.
    let page = rustix::param::page_size() as u64;
    let offset = |address: u64| address % page;
    require(
        offset(iova) == offset(addr as u64) && (length > 0 || offset(iova) > 0),
        Error::BadArgument("iova or length"),
    )?;
    let spec = RegionSpec { pd: id, span, iova, access };
    crate::pages::watch(node);
    node.prepare_region(spec)?;
    let key = node.with_engine(|engine| engine.register(spec))?;
    let head = ibv_mr {
        context: pd.context.as_ptr(),
        pd: pd.as_ptr(),
        addr,
        length,
        handle: KeyId::of(key).0,
        lkey: key,
        rkey: node.card().rkey_of(key),
    };
    Ok(Box::new(Mr {
        head: Head::new(head),
        owner: Owner(node),
        key,
        place: Cell::new((span, spec.address_for_work())),
    }))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_rereg_mr(
    mr: &Mr,
    flags: u32,
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
) -> c_int {
    let mut failure = REREG_BAD_INPUT;
    verb(Verb::on("ibv_rereg_mr", mr), || {
        let changes = Rereg::from_bits(flags).ok_or(Error::BadArgument("flags"))?;
        let moves = changes.contains(Rereg::TRANSLATION);
        require(!moves || (!addr.is_null() && length > 0), Error::BadArgument("addr or length"))?;
        require(access == 0 || changes.contains(Rereg::ACCESS), Error::BadArgument("access"))?;
        failure = REREG_COMMAND_FAILED;
        require(!changes.is_empty(), Error::BadArgument("flags"))?;
        let pd = if changes.contains(Rereg::PD) {
            Some(pd.ok_or(Error::BadArgument("pd"))?)
        } else {
            None
        };
        let pd_id = pd.map(Pd::id).transpose()?.map(|(_, id)| id);
        let (node, id) = (mr.owner.node()?, KeyId::of(mr.check_handle()?.key));
        let mut spec = node.with_engine(|engine| engine.region(id))?;
        spec.pd = pd_id.unwrap_or(spec.pd);
        if moves {
            // SAFETY: the program is registering the range.
            (spec.span, spec.iova) =
                (unsafe { Span::new(addr as u64, length as u64) }, addr as u64);
        }
        if changes.contains(Rereg::ACCESS) {
            spec.access = access;
        }
        node.prepare_region(spec)?;
        node.with_engine(|engine| engine.reregister(id, spec))?;
        // SAFETY: the program does not use a region while it changes it.
        let head = unsafe { &mut *mr.head.as_ptr() };
        head.pd = pd.map_or(head.pd, Pd::as_ptr);
        if moves {
            (head.addr, head.length) = (addr, length);
        }
        mr.place.set((spec.span, spec.address_for_work()));
        node.notice(Notice::Registered(mr.registered()));
        Ok(0)
    })
    .or_else_report(|_| failure)
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: the program has finished with it.
    unsafe {
        destroy(mr, |mr| {
            mr.owner.destroy(|node| node.with_engine(|engine| engine.deregister(KeyId::of(mr.key))))
        })
    }
}

#[repr(C)]
pub(super) struct Mw {
    pub head: Head<ibv_mw>,
    pub kind: MwType,
    owner: Owner,
    id: KeyId,
}

handled!(Mw: handle == |mw| mw.id.0);

impl Mw {
    /// # Safety
    ///
    /// `info` names a region, or null.
    pub(super) unsafe fn binding(&self, new_key: u32, info: &ibv_mw_bind_info) -> Box<Binding> {
        Box::new(Binding {
            window: self.id,
            new_key,
            // SAFETY: as the caller promises.
            region_key: unsafe { info.mr.cast::<Mr>().as_ref() }.map_or(0, |mr| mr.key),
            address: info.addr,
            length: info.length,
            access: Access::from_bits_truncate(info.mw_access_flags),
        })
    }
}

#[entry_point]
pub(super) unsafe extern "C" fn alloc_mw(pd: &Pd, raw_kind: u32) -> *mut Mw {
    tracking::make(pd.context, || {
        let (node, id) = pd.id()?;
        let kind = MwType::from_raw(raw_kind).ok_or(Error::BadArgument("type"))?;
        let rkey = node.with_engine(|engine| engine.alloc_window(id, kind))?;
        let id = KeyId::of(rkey);
        let head = ibv_mw {
            context: pd.context.as_ptr(),
            pd: pd.as_ptr(),
            rkey,
            handle: id.0,
            r#type: raw_kind,
        };
        Ok(Box::new(Mw { head: Head::new(head), kind, owner: Owner(node), id }))
    })
}

#[entry_point]
pub(super) unsafe extern "C" fn dealloc_mw(mw: *mut Mw) -> c_int {
    // SAFETY: the program has finished with it.
    unsafe {
        destroy(mw, |mw| {
            mw.owner.destroy(|node| node.with_engine(|engine| engine.dealloc_window(mw.id)))
        })
    }
}
