//! The handshakes that pass through a gateway: whose each is, and what its process would owe the
//! peer if it died now.

use crate::Ends;
use softcm_cm_core::CommId;
use softcm_cm_core::handshake::HandshakeTracker;
use softcm_wire::cm::{Mad, Message, RejectReason};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// Longer than Linux waits between two sendings of any message.
const MEMORY: Duration = Duration::from_secs(120);
/// Past this many exchanges that are unanswered or over, the oldest is forgotten early.
const MAX_FADING: usize = 1 << 16;

/// A host, and one side's name for an exchange with it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Ours(Ends, CommId),
    Theirs(Ends, CommId),
    /// A datagram service lookup, which has only the asker's name.
    TheirLookup(Ends, CommId),
}

struct Exchange<Owner> {
    owner: Owner,
    host: Ends,
    tracker: HandshakeTracker,
    names: Vec<Name>,
    /// `None` for a connection that both sides know of: that lasts until one of them ends it.
    forgotten_at: Option<Duration>,
}

pub(super) struct Exchanges<Owner> {
    all: HashMap<u64, Exchange<Owner>>,
    by_name: HashMap<Name, u64>,
    fading: BTreeSet<(Duration, u64)>,
    next_key: u64,
}

impl<Owner: Copy + PartialEq> Exchanges<Owner> {
    pub(super) fn new() -> Self {
        let (all, by_name, fading) = Default::default();
        Self { all, by_name, fading, next_key: 0 }
    }

    /// Follows a message from `host`, and returns who is to get it. `listener` is asked about a
    /// request that is new.
    pub(super) fn incoming(
        &mut self,
        (host, mad): (Ends, &Mad),
        now: Duration,
        listener: impl FnOnce() -> Option<Owner>,
    ) -> Option<Owner> {
        let name = match &mad.message {
            Message::Req(request) => Name::Theirs(host, request.local_id),
            Message::SidrReq(request) => Name::TheirLookup(host, request.request_id),
            Message::Rej(rejection) if rejection.reason == RejectReason::TIMEOUT => {
                Name::Theirs(host, rejection.local_id)
            }
            message => Name::Ours(host, message.receiver()?),
        };
        let key = match (self.by_name.get(&name), HandshakeTracker::of_received(mad)) {
            (Some(&key), None) => key,
            (Some(&key), Some(_)) if !self.all.get(&key)?.tracker.is_over() => key,
            (_, tracker) => {
                let (tracker, owner) = (tracker?, listener()?);
                self.begin(owner, host, name, tracker, now);
                return Some(owner);
            }
        };
        let exchange = self.all.get_mut(&key)?;
        exchange.tracker.received(mad);
        let (owner, remote_id) = (exchange.owner, exchange.tracker.remote_id());
        if matches!(mad.message, Message::Rep(_)) {
            self.name(key, Name::Theirs(host, remote_id));
        }
        self.touch(key, now);
        Some(owner)
    }

    /// Follows a message that `owner` sends to `host`.
    pub(super) fn outgoing(&mut self, owner: Owner, (host, mad): (Ends, &Mad), now: Duration) {
        let ours = mad.message.sender().map(|id| Name::Ours(host, id));
        let theirs = mad.message.receiver().map(|id| match mad.message {
            Message::SidrRep(_) => Name::TheirLookup(host, id),
            _ => Name::Theirs(host, id),
        });
        let known = [ours, theirs].into_iter().flatten().find_map(|name| self.by_name.get(&name));
        let Some(&key) = known else {
            if let (Some(tracker), Some(name)) = (HandshakeTracker::of_sent(mad), ours) {
                self.begin(owner, host, name, tracker, now);
            }
            return;
        };
        let Some(exchange) = self.all.get_mut(&key) else { return };
        exchange.tracker.sent(mad);
        if let (Message::Rep(_) | Message::Mra(_), Some(name)) = (&mad.message, ours) {
            self.name(key, name);
        }
        self.touch(key, now);
    }

    /// Forgets a dead process's exchanges, and returns what Linux would have sent for it.
    pub(super) fn farewells(&mut self, owner: Owner) -> Vec<(Ends, Mad)> {
        let owned = self.all.iter().filter(|(_, exchange)| exchange.owner == owner);
        let mut keys: Vec<u64> = owned.map(|(key, _)| *key).collect();
        keys.sort_unstable();
        let ended = keys.into_iter().filter_map(|key| self.forget(key));
        ended
            .filter_map(|exchange| Some((exchange.host, exchange.tracker.final_message()?)))
            .collect()
    }

    fn begin(
        &mut self,
        owner: Owner,
        host: Ends,
        name: Name,
        tracker: HandshakeTracker,
        now: Duration,
    ) {
        let key = self.next_key;
        self.next_key += 1;
        let exchange = Exchange { owner, host, tracker, names: Vec::new(), forgotten_at: None };
        self.all.insert(key, exchange);
        self.name(key, name);
        self.touch(key, now);
    }

    fn name(&mut self, key: u64, name: Name) {
        if self.by_name.insert(name, key) != Some(key)
            && let Some(exchange) = self.all.get_mut(&key)
        {
            exchange.names.push(name);
        }
    }

    /// A process drops a request or gives up on one without a word, so only time ends those.
    fn touch(&mut self, key: u64, now: Duration) {
        let Some(Exchange { tracker, forgotten_at, .. }) = self.all.get_mut(&key) else { return };
        if let Some(time) = forgotten_at.take() {
            self.fading.remove(&(time, key));
        }
        if tracker.is_over() || [tracker.local_id(), tracker.remote_id()].contains(&CommId(0)) {
            self.fading.insert((*forgotten_at.insert(now + MEMORY), key));
        }
        while let Some(&(time, oldest)) = self.fading.first()
            && (time <= now || self.fading.len() > MAX_FADING)
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, key: u64) -> Option<Exchange<Owner>> {
        let exchange = self.all.remove(&key)?;
        for name in &exchange.names {
            if self.by_name.get(name) == Some(&key) {
                self.by_name.remove(name);
            }
        }
        if let Some(time) = exchange.forgotten_at {
            self.fading.remove(&(time, key));
        }
        Some(exchange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use softcm_wire::cm::{Dreq, Kind, Rep, Req, Rtu};

    const HOST: Ends = host(2);
    const START: Duration = Duration::ZERO;

    const fn host(number: u8) -> Ends {
        const fn address(number: u8) -> std::net::IpAddr {
            std::net::IpAddr::V4(std::net::Ipv4Addr::new(198, 18, 0, number))
        }
        Ends { local: address(1), remote: address(number), interface: 2 }
    }

    fn request(id: u32) -> Mad {
        Mad::new(0, Req { local_id: CommId(id), ..Req::default() })
    }

    /// Process 1 accepts the host's exchange 7 as its 9.
    fn established() -> Exchanges<u8> {
        let (mut exchanges, theirs, ours) = (Exchanges::new(), CommId(7), CommId(9));
        assert_eq!(exchanges.incoming((HOST, &request(7)), START, || Some(1)), Some(1));
        let reply = Mad::new(0, Rep { local_id: ours, remote_id: theirs, ..Rep::default() });
        exchanges.outgoing(1, (HOST, &reply), START);
        let ready = Mad::new(0, Rtu { local_id: theirs, remote_id: ours, ..Rtu::default() });
        assert_eq!(exchanges.incoming((HOST, &ready), START, || None), Some(1));
        exchanges
    }

    #[test]
    fn a_connection_belongs_to_its_process_and_its_host() {
        let mut exchanges = established();
        assert_eq!(exchanges.incoming((HOST, &request(7)), START, || Some(2)), Some(1));
        let end =
            Mad::new(0, Dreq { local_id: CommId(7), remote_id: CommId(9), ..Dreq::default() });
        assert_eq!(exchanges.incoming((host(3), &end), START, || Some(2)), None);
        assert_eq!(exchanges.farewells(2), []);
        assert_eq!(exchanges.farewells(1)[0].1.message.kind(), Kind::Dreq);
        assert!(exchanges.all.is_empty() && exchanges.by_name.is_empty());
    }

    #[test]
    fn unanswered_requests_are_bounded_and_fade_but_a_connection_stays() {
        let mut exchanges = established();
        for id in 100..MAX_FADING as u32 + 200 {
            exchanges.incoming((HOST, &request(id)), START, || Some(2));
        }
        assert_eq!(exchanges.all.len(), MAX_FADING + 1);
        exchanges.incoming((HOST, &request(99)), MEMORY, || Some(2));
        assert_eq!((exchanges.all.len(), exchanges.by_name.len()), (2, 3));
        assert_eq!(exchanges.farewells(1).len(), 1);
    }
}
