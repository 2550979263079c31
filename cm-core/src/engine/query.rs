//! What an id can tell about itself and its QP.

use softcm_wire::cm::Transport;

use super::{CallbackState, Engine, IdRecord, Key};
use crate::handshake::Handshake;
use crate::host::{Checked, Refusal};
use crate::{HandshakeState, IdInfo, IdState, QpAttr, QpState, QpType, Retries};

impl Engine {
    pub(crate) fn info(&self, key: Key) -> IdInfo {
        let id = &self.ids[key];
        let handshake = id.exchange.as_ref().map(|exchange| &exchange.handshake);
        let terms = handshake.map(Handshake::terms);
        // Only after DISCONNECTED does the end of timewait make an event.
        let silent_timer = id.state != IdState::Disconnect
            && handshake.is_some_and(|handshake| handshake.state() == HandshakeState::Timewait);
        IdInfo {
            number: id.number,
            port_space: id.space,
            qp_type: id.qp_type,
            state: id.state,
            handshake: handshake.map(Handshake::state),
            comm_ids: terms.map(|terms| (terms.local_id, terms.remote_id)),
            qp_nums: terms.map(|terms| (terms.local_qp, terms.remote_qp)),
            device: id.device,
            source: id.source,
            destination: id.destination,
            path: id.path,
            expects_event: (id.deadline.is_some() && !silent_timer)
                || !id.work.is_empty()
                || id.callback != CallbackState::Idle,
        }
    }

    pub(crate) fn snapshot(&self) -> Vec<IdInfo> {
        self.keys_where(|_| true).into_iter().map(|key| self.info(key)).collect()
    }

    /// How many ids and table entries there are: zero once every id is destroyed.
    pub(crate) fn footprint(&self) -> usize {
        self.ids.len()
            + self.listeners.len()
            + self.by_local_id.len()
            + self.by_remote.len()
            + self.timers.deadlines.len()
    }

    pub(crate) fn qp_attr(&mut self, key: Key, state: QpState) -> Checked<QpAttr> {
        let id = &mut *self.ids[key];
        id.device.ok_or(Refusal::NotOnDevice)?;
        if id.qp_type == QpType::UD {
            return Ok(QpAttr::Datagram { qkey: id.qkey_or_default() });
        }
        match &id.exchange {
            Some(exchange) => connected_qp_attr(id, &exchange.handshake, state),
            None if id.state == IdState::Listen => Err(Refusal::AlreadyListening),
            None => Ok(QpAttr::Init { remote_write: false, remote_read: false }),
        }
    }
}

fn connected_qp_attr(id: &IdRecord, handshake: &Handshake, state: QpState) -> Checked<QpAttr> {
    use HandshakeState::*;
    const KNOWS_PEER: &[HandshakeState] = &[ReqRcvd, RepSent, MraRepRcvd, RepRcvd, Established];
    let knows_peer = match handshake.state() {
        ReqSent | MraReqRcvd => false,
        known if KNOWS_PEER.contains(&known) => true,
        _ => {
            return Err(handshake.wrong_state(&[
                ReqSent,
                MraReqRcvd,
                ReqRcvd,
                RepSent,
                MraRepRcvd,
                RepRcvd,
                Established,
            ]));
        }
    };
    let terms = handshake.terms();
    let (sends_reliably, receives_reliably) = match terms.transport {
        Transport::Rc => (true, true),
        Transport::Xrc => (terms.is_active, !terms.is_active),
        Transport::Uc | Transport::Unsupported => (false, false),
    };
    Ok(match state {
        QpState::Init => {
            QpAttr::Init { remote_write: true, remote_read: terms.limits.responder_resources != 0 }
        }
        QpState::Rtr if knows_peer => QpAttr::Rtr {
            route: id.path.unwrap_or_default().address_vector(id.gid_index()),
            mtu: terms.mtu,
            remote_qp_num: terms.remote_qp,
            psn: terms.receive_psn,
            responder_resources: receives_reliably.then_some(terms.limits.responder_resources),
        },
        QpState::Rts if knows_peer => QpAttr::Rts {
            psn: terms.send_psn,
            ack_timeout: (sends_reliably || receives_reliably)
                .then_some(id.options.ack_timeout.unwrap_or(terms.ack_timeout)),
            retries: sends_reliably.then_some(Retries {
                retry_count: terms.retry_count,
                rnr_retry_count: terms.rnr_retry_count,
                initiator_depth: terms.limits.initiator_depth,
            }),
        },
        QpState::Rtr | QpState::Rts => return Err(handshake.wrong_state(KNOWS_PEER)),
        _ => return Err(Refusal::NoQpAttributes(state)),
    })
}
