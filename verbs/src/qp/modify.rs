//! Changing and reading a QP's attributes.

use super::{Qp, transitions};
use crate::engine::Resources;
use crate::error::require;
use crate::limits::{LOCAL_SEGMENT, MAX_RD_ATOMIC, PORT};
use crate::{Advert, Engine, Error, Host, Path, Psn, Qpn, Result, Route};
use softcm_abi::{Access, Mtu, QpMask, QpState, QpType, ibv_qp_attr};

impl<H: Host> Engine<H> {
    /// Changes nothing unless it can change everything. Returns the new state.
    pub fn modify_qp(&mut self, qpn: Qpn, wanted: &ibv_qp_attr, mask: u32) -> Result<QpState> {
        let resources = &mut self.resources;
        let qp = self.qps.get_mut(qpn)?;
        resources.live_context(qp.context)?;
        let mask = QpMask::from_bits(mask).ok_or(Error::Unsupported)?;
        let next = qp.check_change(wanted, mask)?;
        let path = mask
            .contains(QpMask::AV)
            .then(|| resources.resolve_path(qp.device, &wanted.ah_attr))
            .transpose()?;

        qp.store(wanted, mask);
        if let Some(path) = path {
            qp.connect(resources, &path);
        }
        qp.enter(resources, next, mask);
        Ok(next)
    }

    pub fn query_qp(&mut self, qpn: Qpn) -> Result<ibv_qp_attr> {
        let qp = self.qps.get_mut(qpn)?;
        self.resources.live_context(qp.context)?;
        let sq_draining = u8::from(qp.state == QpState::Sqd && !qp.requester.is_idle());
        Ok(ibv_qp_attr {
            qp_state: qp.state as u32,
            cur_qp_state: qp.state as u32,
            sq_draining,
            ..qp.attributes
        })
    }
}

impl Qp {
    fn check_change(&self, wanted: &ibv_qp_attr, mask: QpMask) -> Result<QpState> {
        let state = |flag, raw| {
            if mask.contains(flag) {
                QpState::from_raw(raw).ok_or(Error::Invalid)
            } else {
                Ok(self.state)
            }
        };
        let next = state(QpMask::STATE, wanted.qp_state)?;
        require(state(QpMask::CUR_STATE, wanted.cur_qp_state)? == self.state)?;
        require(!self.retired && transitions::is_legal(self.state, next, self.service, mask))?;
        if mask.contains(QpMask::ALT_PATH) {
            return Err(Error::Unsupported);
        }
        let limits = [
            (QpMask::PORT, wanted.port_num == PORT),
            (QpMask::PKEY_INDEX, wanted.pkey_index == 0),
            (QpMask::PATH_MTU, Mtu::from_raw(wanted.path_mtu).is_some()),
            (QpMask::TIMEOUT, wanted.timeout <= 31),
            (QpMask::MAX_QP_RD_ATOMIC, wanted.max_rd_atomic <= MAX_RD_ATOMIC),
            (QpMask::MAX_DEST_RD_ATOMIC, wanted.max_dest_rd_atomic <= MAX_RD_ATOMIC),
        ];
        require(limits.iter().all(|(flag, within)| *within || !mask.contains(*flag)))?;
        Ok(next)
    }

    fn store(&mut self, wanted: &ibv_qp_attr, mask: QpMask) {
        macro_rules! store {
            ($($flag:ident => $field:ident $(& $bits:literal)?),*) => {$(
                if mask.contains(QpMask::$flag) {
                    self.attributes.$field = wanted.$field $(& $bits)?;
                }
            )*};
        }
        store! {
            ACCESS_FLAGS => qp_access_flags, PKEY_INDEX => pkey_index, PORT => port_num, QKEY => qkey,
            AV => ah_attr, PATH_MTU => path_mtu, TIMEOUT => timeout, RETRY_CNT => retry_cnt & 7,
            RNR_RETRY => rnr_retry & 7, RQ_PSN => rq_psn & 0xff_ffff, SQ_PSN => sq_psn & 0xff_ffff,
            MAX_QP_RD_ATOMIC => max_rd_atomic, MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
            MIN_RNR_TIMER => min_rnr_timer & 0x1f, PATH_MIG_STATE => path_mig_state,
            DEST_QPN => dest_qp_num & 0xff_ffff
        }
    }

    fn connect<H: Host>(&mut self, resources: &mut Resources<H>, path: &Path) {
        self.leave_window(resources);
        self.route = resources.host.route(path, self.peer());
        let mtu = Mtu::from_raw(self.attributes.path_mtu).unwrap_or(Mtu::B256);
        self.segment = if self.route.is_lossy() { mtu.bytes() } else { LOCAL_SEGMENT };
    }

    fn enter<H: Host>(&mut self, resources: &mut Resources<H>, next: QpState, mask: QpMask) {
        if next != self.state && next != QpState::Err {
            resources.host.qp_changed(self.number, next);
        }
        match (self.state, next) {
            (_, QpState::Reset) => {
                resources.remove_completions(self.send_cq, self.number);
                resources.remove_completions(self.recv_cq, self.number);
                return self.reset(resources);
            }
            (_, QpState::Err) => return self.fail(resources),
            (QpState::Init, QpState::Rtr) => self.responder.start(Psn::new(self.attributes.rq_psn)),
            (QpState::Rtr, QpState::Rts) => self.requester.start(Psn::new(self.attributes.sq_psn)),
            _ => {}
        }
        self.requester.announce_drained =
            next == QpState::Sqd && mask.contains(QpMask::EN_SQD_ASYNC_NOTIFY);
        self.state = next;
        if !self.published
            || mask.intersects(QpMask::ACCESS_FLAGS | QpMask::MAX_DEST_RD_ATOMIC | QpMask::AV)
        {
            self.advertise(resources);
        }
        self.transmit(resources);
    }

    fn advertise<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.withdraw(resources);
        if self.is_receiving()
            && self.service != QpType::UD
            && matches!(self.route, Route::Local(_))
        {
            let first_psn = Psn::new(self.attributes.rq_psn);
            let advert = Advert {
                service: self.service,
                peer: self.peer(),
                first_psn,
                pd: self.pd,
                access: self.remote_access(),
            };
            resources.host.publish_qp(self.number, &advert);
            self.published = true;
        }
    }

    /// Reads and atomics also need resources at the responder.
    #[inline]
    pub(crate) fn remote_access(&self) -> Access {
        let allowed = Access::from_bits_truncate(self.attributes.qp_access_flags);
        match self.attributes.max_dest_rd_atomic {
            0 => allowed - Access::REMOTE_READ - Access::REMOTE_ATOMIC,
            _ => allowed,
        }
    }
}
