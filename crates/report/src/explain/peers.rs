//! Why the QP at the other end did not take a request.

use std::time::Duration;

use softcm_abi::QpState;
use softcm_lab::trace::{Clue, QpSettings, Reason};

use super::history::{History, Qp};
use super::{Story, by_rule};

const EXCHANGE: &str =
    "give each QP its peer's number, GID and first PSN, as that peer reported them.";
const SHUT_DOWN: &str = "let each side learn that the other has finished before it tears down, \
                         or handle this status as the end of the connection.";

/// The peer answered with a NAK. `retell` gives the story of the reason that it recorded.
pub(super) fn declined(
    history: &History,
    qp: &Qp,
    own: &Reason,
    retell: impl FnOnce(&Qp, &Reason) -> Story,
) -> Story {
    let Some((peer, (reason, receive))) =
        history.peer_of(qp).and_then(|peer| Some((peer, peer.declined.as_ref()?)))
    else {
        return Story::of(own).adding("and is outside this run, so softcm cannot tell why");
    };
    let story = retell(peer, reason).at("The peer's receive was posted", receive);
    Story { cause: format!("{} declined it: {}", peer.full_name(), story.cause), ..story }
}

/// Adds how a QP came to be in its state.
pub(super) fn with_state(story: Story, qp: &Qp) -> Story {
    let (name, state) = (qp.object, qp.state_name());
    match (&qp.failed, &qp.entered) {
        (Some((cause, request)), _) if qp.state == QpState::Err => story
            .adding(&format!("since an earlier failure there ({cause})"))
            .at("That failed request was posted", request),
        (_, Some(call)) => story.at(format!("{name} was moved to {state}"), call),
        (_, None) if qp.state == QpState::Reset => {
            story.adding("since it was made").at(format!("{name} was made"), &qp.made)
        }
        _ => story,
    }
}

pub(super) fn no_answer(history: &History, qp: &Qp) -> Story {
    let QpSettings { dest_qp_num, timeout, retry_cnt, leaves_host, gids, .. } = qp.settings;
    let story = match (history.cluster.obstacle(qp), history.peer_of(qp)) {
        (Some(story), _) => story,
        (_, Some(peer)) => silent_peer(history, qp, peer),
        (_, None) if leaves_host => {
            let name = history.cluster.peer_host(qp).map(String::from);
            let host = name.or(gids.map(|(_, peer)| peer.to_string())).unwrap_or_default();
            let fix = "check that the other host is reachable, and that its QP is in RTR and names this one.";
            Story::new(format!("QP {dest_qp_num} on the host {host} never answered"), fix)
        }
        _ => {
            let cause = format!(
                "its dest_qp_num names QP {dest_qp_num}, which no process of this run has made"
            );
            connected(Story::new(cause, EXCHANGE), qp)
        }
    };
    let wait = Duration::from_nanos(4096 << timeout.min(31));
    let tries = format!(
        "It was sent again {retry_cnt} times (retry_cnt), after {wait:.1?} each (timeout {timeout})"
    );
    Story { cause: format!("{}. {tries}", story.cause), ..story }
}

fn connected(story: Story, qp: &Qp) -> Story {
    story.at(format!("{} was moved to RTR", qp.object), qp.to_rtr.as_ref())
}

fn silent_peer(history: &History, qp: &Qp, peer: &Qp) -> Story {
    let name = peer.full_name();
    if let Some(end) = &peer.destroyed {
        let story = Story::new(format!("its peer, {name}, had been destroyed"), SHUT_DOWN);
        return story.at(format!("{} was destroyed", peer.object), end);
    }
    if let Some(how) = history.end_of(peer.pid) {
        return Story::new(format!("its peer was {name}, and that process had {how}"), SHUT_DOWN);
    }
    if !peer.is_ready() {
        let fix = match peer.state {
            QpState::Err => SHUT_DOWN,
            _ => "bring the peer's QP to RTR, and wait until it says so, before the first request.",
        };
        let cause = format!("its peer, {name}, is in {}", peer.state_name());
        return with_state(Story::new(cause, fix), peer);
    }
    if let Some(cause) = mismatch(qp, peer) {
        return connected(connected(Story::new(cause, EXCHANGE), qp), peer);
    }
    match (history.device_rule(), &peer.declined) {
        (Some(rule), _) => by_rule(rule),
        (_, Some((reason, _))) if reason.clue != Clue::NoReceive => {
            Story::new(format!("{name} dropped it: {}", reason.cause), &reason.fix)
        }
        _ => history.cluster.harm(qp).unwrap_or_else(|| connected( Story::new( format!( "{name} is ready now, so either it became ready too late or the link was down"
                ),
                "wait until the peer says that its QP is in RTR, or allow more retries.", ), peer, )),
    }
}

fn mismatch(qp: &Qp, peer: &Qp) -> Option<String> {
    let (own, other, name) = (&qp.settings, &peer.settings, peer.full_name());
    let (gids, peer_gids) = own.gids.zip(other.gids)?;
    let is_same = |a: std::net::IpAddr, b: std::net::IpAddr| {
        a == b || a.is_ipv4() && b.is_ipv4() && a.is_loopback() && b.is_loopback()
    };
    Some(if own.service != other.service {
        format!("it names {name}, which is {} and not {}", other.service, own.service)
    } else if u64::from(other.dest_qp_num) != qp.object.number {
        format!(
            "it names {name}, which is connected to QP {} and answers that one",
            other.dest_qp_num
        )
    } else if !is_same(gids.0, peer_gids.1) || !is_same(gids.1, peer_gids.0) {
        format!(
            "the GIDs differ: it sends from {} to {}, and {name} expects {} to {}",
            gids.0, gids.1, peer_gids.1, peer_gids.0
        )
    } else if own.sq_psn != other.rq_psn {
        format!(
            "the PSNs differ: its sq_psn is {}, and the rq_psn of {name} is {}",
            own.sq_psn, other.rq_psn
        )
    } else {
        return None;
    })
}

pub(super) fn no_receive(history: &History, qp: &Qp, reason: &Reason) -> Option<Story> {
    let peer = history.peer_of(qp)?;
    let queue =
        peer.srq.map(|srq| format!(", which takes its receives from {srq}")).unwrap_or_default();
    let cause = format!("{}. The peer is {}{queue}", reason.cause, peer.full_name());
    let story = Story::new(cause, &reason.fix);
    Some(story.at("The peer's min_rnr_timer was set", peer.timer_set.as_ref()))
}

pub(super) fn path_mtu(history: &History, qp: &Qp, reason: &Reason) -> Option<Story> {
    let peer = history.peer_of(qp)?;
    let cause = format!(
        "the path MTU is {} bytes at {}, and {} at {}",
        qp.settings.path_mtu_bytes,
        qp.object,
        peer.settings.path_mtu_bytes,
        peer.full_name()
    );
    Some(connected(connected(Story::new(cause, &reason.fix), qp), peer))
}

/// `qp` is the responder.
pub(super) fn read_depth(history: &History, qp: &Qp, reason: &Reason) -> Option<Story> {
    let requester = history.peer_of(qp)?;
    let cause = format!(
        "its max_dest_rd_atomic allows {} reads and atomics at a time, while the max_rd_atomic of {} is {}",
        qp.settings.max_dest_rd_atomic,
        requester.full_name(),
        requester.settings.max_rd_atomic
    );
    let what = format!("{} was moved to RTS", requester.object);
    Some(connected(Story::new(cause, &reason.fix), qp).at(what, requester.to_rts.as_ref()))
}
