//! A process's objects, as `rdma resource show` lists them.

use crate::keys::{Entry, Kind};
use crate::{ContextId, Engine, Host, PdId, Plug, Qpn, SrqId};
use softcm_abi::{QpType, ibv_qp_attr};

pub struct Listed {
    pub device: Plug,
    /// Unique among the process's objects of its kind.
    pub handle: u32,
    pub object: Object,
}

pub enum Object {
    Context,
    Pd { context: ContextId, users: u32 },
    Cq { context: ContextId, users: u32, entries: u32 },
    Region { pd: PdId, lkey: u32, rkey: u32, length: u64 },
    Srq { pd: PdId },
    Qp { pd: PdId, srq: Option<SrqId>, service: QpType, attributes: Box<ibv_qp_attr> },
}

impl<H: Host> Engine<H> {
    /// Leaves out what belongs to a removed device.
    pub fn inventory(&mut self) -> Vec<Listed> {
        let mut all = Vec::new();
        for number in self.qps.numbers_where(|qp| !qp.retired) {
            all.extend(self.describe_qp(number));
        }
        let resources = &self.resources;
        all.extend(
            (resources.contexts.ids_where(|_| true).into_iter())
                .map(|id| (id, id.0, Object::Context)),
        );
        for id in resources.pds.ids_where(|_| true) {
            let (context, users) = (resources.pds[id].context, resources.pds[id].users);
            all.push((context, id.0, Object::Pd { context, users }));
        }
        for id in resources.cqs.ids_where(|cq| !cq.retired) {
            let cq = &resources.cqs[id];
            let (context, users, entries) = (cq.context, cq.users, cq.capacity);
            all.push((context, id.0, Object::Cq { context, users, entries }));
        }
        for id in resources.srqs.ids_where(|srq| !srq.retired) {
            let srq = &resources.srqs[id];
            all.push((srq.context, id.0, Object::Srq { pd: srq.pd }));
        }
        for id in resources.keys.ids_where(|entry| matches!(entry.kind, Kind::Region { .. })) {
            if let Ok(&Entry { grant: Some(grant), local_key: lkey, .. }) = resources.keys.get(id) {
                let (pd, rkey, length) = (grant.pd, grant.key, grant.length);
                let region = Object::Region { pd, lkey, rkey, length };
                all.push((resources.pds[grant.pd].context, id.0, region));
            }
        }
        let on_device = |(context, handle, object)| {
            Some(Listed { device: resources.live_context(context).ok()?, handle, object })
        };
        all.into_iter().filter_map(on_device).collect()
    }

    fn describe_qp(&mut self, number: Qpn) -> Option<(ContextId, u32, Object)> {
        let attributes = Box::new(self.query_qp(number).ok()?);
        let qp = self.qps.get_mut(number).ok()?;
        let object = Object::Qp { pd: qp.pd, srq: qp.srq, service: qp.service, attributes };
        Some((qp.context, number.0, object))
    }
}
