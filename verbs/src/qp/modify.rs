//! Changing and reading a QP's attributes.

use super::{Qp, transitions};
use crate::engine::Resources;
use crate::error::{require, within};
use crate::network::PathState;
use crate::{
    Card, Connection, Engine, Error, Host, Observation, Path, PathSummary, Psn, PublishedQp, Qpn,
    Result,
};
use softcm_abi::{Access, Mtu, OPTIONAL_ACCESS, PORT, QpMask, QpState, QpType, ibv_qp_attr};

impl<H: Host> Engine<H> {
    /// Changes nothing unless it can change everything. Returns the new state.
    pub fn modify_qp(&mut self, qpn: Qpn, wanted: &ibv_qp_attr, mask: u32) -> Result<QpState> {
        let resources = &mut self.resources;
        let qp = self.qps.get_mut(qpn)?;
        resources.live_context(qp.context)?;
        let mask = QpMask::from_bits(mask).ok_or(Error::Unsupported("a bit of attr_mask"))?;
        let next = qp.check_change(&resources.card, wanted, mask)?;
        let path = mask
            .contains(QpMask::AV)
            .then(|| resources.resolve_path(qp.device, &wanted.ah_attr))
            .transpose()?;

        qp.store(&resources.card, wanted, mask);
        if let Some(path) = path {
            qp.connect(resources, &path);
        }
        let (service, leaves_host) = (qp.service, qp.route.is_lossy());
        let connection = Connection { service, path: qp.path, mtu: qp.summary.mtu, leaves_host };
        resources.host.observe(Observation::QpModified {
            qp: qpn,
            attributes: &qp.attributes,
            connection,
        });
        qp.enter(resources, next, mask);
        Ok(next)
    }

    pub fn query_qp(&mut self, qpn: Qpn) -> Result<ibv_qp_attr> {
        let qp = self.qps.get_mut(qpn)?;
        self.resources.live_context(qp.context)?;
        let sq_draining = u8::from(qp.is_draining());
        let received = qp.after_untold_copies(&self.resources);
        Ok(ibv_qp_attr {
            sq_psn: qp.furthest_sent().get(),
            rq_psn: received.unwrap_or(qp.responder.shown_psn()).get(),
            qp_state: qp.state as u32,
            cur_qp_state: qp.state as u32,
            sq_draining,
            ..qp.attributes
        })
    }
}

impl Qp {
    fn is_draining(&self) -> bool {
        self.state == QpState::Sqd && !self.requester.is_idle()
    }

    fn check_change(&self, card: &Card, wanted: &ibv_qp_attr, mask: QpMask) -> Result<QpState> {
        let state = |flag, raw| {
            if mask.contains(flag) {
                QpState::from_raw(raw).ok_or(Error::BadArgument("qp_state"))
            } else {
                Ok(self.state)
            }
        };
        let next = state(QpMask::STATE, wanted.qp_state)?;
        require(
            state(QpMask::CUR_STATE, wanted.cur_qp_state)? == self.state,
            Error::WrongState(self.state),
        )?;
        require(!self.retired, Error::NoSuchObject)?;
        transitions::check(self.state, next, self.service, mask)?;
        let goes_on = mask.contains(QpMask::STATE) && matches!(next, QpState::Rts | QpState::Sqd);
        require(!(goes_on && self.is_draining()), Error::StillDraining)?;
        require(!mask.contains(QpMask::ALT_PATH), Error::Unsupported("alternate paths"))?;
        if mask.contains(QpMask::ACCESS_FLAGS) {
            let for_regions = Access::ZERO_BASED | Access::HUGETLB;
            Access::from_bits(wanted.qp_access_flags & !OPTIONAL_ACCESS)
                .filter(|access| !access.intersects(for_regions))
                .ok_or(Error::BadArgument("qp_access_flags"))?;
        }
        let port = u32::from(PORT);
        let check = |flag, field, value: u32, range| match mask.contains(flag) {
            true => within(field, value, range).map(drop),
            false => Ok(()),
        };
        let (mtus, depth) =
            (Mtu::B256 as u32..=Mtu::B4096 as u32, wanted.max_dest_rd_atomic.into());
        check(QpMask::PORT, "port_num", wanted.port_num.into(), port..=port)?;
        check(QpMask::PKEY_INDEX, "pkey_index", wanted.pkey_index.into(), 0..=0)?;
        check(QpMask::PATH_MTU, "path_mtu", wanted.path_mtu, mtus)?;
        check(QpMask::TIMEOUT, "timeout", wanted.timeout.into(), 0..=31)?;
        check(
            QpMask::MAX_QP_RD_ATOMIC,
            "max_rd_atomic",
            wanted.max_rd_atomic.into(),
            0..=card.max_rd_atomic,
        )?;
        check(
            QpMask::MAX_DEST_RD_ATOMIC,
            "max_dest_rd_atomic",
            depth,
            0..=card.max_dest_rd_atomic,
        )?;
        Ok(next)
    }

    fn store(&mut self, card: &Card, wanted: &ibv_qp_attr, mask: QpMask) {
        macro_rules! store {
            ($($flag:ident => $field:ident $(& $bits:literal)?),*) => {$(
                if mask.contains(QpMask::$flag) {
                    self.attributes.$field = wanted.$field $(& $bits)?;
                }
            )*};
        }
        store! {
            ACCESS_FLAGS => qp_access_flags, PKEY_INDEX => pkey_index, PORT => port_num, QKEY => qkey,
            AV => ah_attr, PATH_MTU => path_mtu, TIMEOUT => timeout, RETRY_CNT => retry_cnt,
            RNR_RETRY => rnr_retry, RQ_PSN => rq_psn & 0xff_ffff, SQ_PSN => sq_psn & 0xff_ffff,
            MAX_QP_RD_ATOMIC => max_rd_atomic, MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
            MIN_RNR_TIMER => min_rnr_timer, PATH_MIG_STATE => path_mig_state,
            DEST_QPN => dest_qp_num & 0xff_ffff
        }
        // Soft-RoCE and mlx5 keep these as powers of two.
        let attributes = &mut self.attributes;
        for (depth, limit) in [
            (&mut attributes.max_rd_atomic, card.max_rd_atomic),
            (&mut attributes.max_dest_rd_atomic, card.max_dest_rd_atomic),
        ] {
            if card.rounds_queues_up && *depth > 0 {
                *depth = depth.next_power_of_two().min(limit as u8);
            }
        }
    }

    fn connect<H: Host>(&mut self, resources: &mut Resources<H>, path: &Path) {
        self.leave_window(resources);
        (self.path, self.path_state) = (Some(*path), PathState::Open);
        self.route = resources.host.route(path, self.peer());
        let mtu = Mtu::from_raw(self.attributes.path_mtu).unwrap_or(Mtu::B256);
        self.segment = self.route.segment(mtu);
        self.summary = PathSummary::new(path.source, path.destination, mtu);
        self.peer_gids = PathSummary::new(path.destination, path.source, mtu).gids;
        self.attributes.ah_attr.grh.hop_limit = path.hop_limit;
    }

    fn enter<H: Host>(&mut self, resources: &mut Resources<H>, next: QpState, mask: QpMask) {
        if next != self.state && next != QpState::Err {
            resources.host.observe(Observation::QpChanged { qp: self.number, state: next });
        }
        match (self.state, next) {
            (_, QpState::Reset) => {
                resources.remove_completions(self.send_cq, self.number);
                resources.remove_completions(self.recv_cq, self.number);
                return self.reset(resources);
            }
            (_, QpState::Err) => return self.fail(resources),
            (QpState::Init, QpState::Rtr) => {
                self.responder.expect(Psn::new(self.attributes.rq_psn));
                self.responder.peer_run = (!self.is_reused).then_some(0);
            }
            (QpState::Rtr, QpState::Rts) => {
                self.requester.start(Psn::new(self.attributes.sq_psn));
                self.requester.hears_at_once = self.service == QpType::RC;
            }
            _ => {}
        }
        self.requester.announce_drained =
            next == QpState::Sqd && mask.contains(QpMask::EN_SQD_ASYNC_NOTIFY);
        self.state = next;
        if !self.published
            || mask.intersects(QpMask::ACCESS_FLAGS | QpMask::MAX_DEST_RD_ATOMIC | QpMask::AV)
        {
            self.publish(resources);
        }
        self.transmit(resources);
    }

    pub(crate) fn publish<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.withdraw(resources);
        if self.is_receiving() && self.service != QpType::UD && self.route.allows_direct_copies() {
            let first_psn = Psn::new(self.attributes.rq_psn);
            let published_qp = PublishedQp {
                service: self.service,
                peer: self.peer(),
                first_psn,
                path: PathSummary { gids: self.peer_gids, ..self.summary },
                pd: self.pd,
                access: self.access_by_copy(),
            };
            resources.host.publish_qp(self.number, &published_qp);
            self.published = true;
        }
    }

    #[inline]
    pub(crate) fn remote_access(&self) -> Access {
        Access::from_bits_truncate(self.attributes.qp_access_flags)
    }

    /// Reads also need resources at the responder.
    fn access_by_copy(&self) -> Access {
        let allowed = self.remote_access();
        match self.attributes.max_dest_rd_atomic {
            _ if self.responder.peer_run.is_none() => Access::empty(),
            0 => allowed - Access::REMOTE_READ,
            _ => allowed,
        }
    }
}
