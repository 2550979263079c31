//! Works out which ids and messages make up each connection.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use softcm_lab::trace::{Entry, Object, ObjectKind, Record, Way};
use softcm_wire::cm::{IpHeader, Mad, Message};

/// The side that connects, or the side that accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Active,
    Passive,
}

impl Side {
    pub(super) fn other(self) -> Self {
        if self == Self::Active { Self::Passive } else { Self::Active }
    }
}

/// One side of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub(super) connection: usize,
    pub(super) side: Side,
}

/// One transmission of a message. Its sender's record and its receiver's are merged into this.
pub(super) struct Transmission {
    /// Without the zeros at its end, which are most of most messages.
    start: Rc<[u8]>,
    length: u32,
    pub(super) from: Endpoint,
    pub(super) way: Way,
    /// Whether it is a retransmission: the same bytes were sent before.
    pub(super) repeated: bool,
}

impl Transmission {
    pub(super) fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.start.to_vec();
        bytes.resize(self.length as usize, 0);
        bytes
    }

    pub(super) fn mad(&self) -> Mad {
        Mad::parse(&self.bytes()).expect("only a message that parses is kept")
    }
}

#[derive(Default)]
pub(super) struct Connections {
    /// The addresses of each connection's two sides, if its request is in the trace.
    pub(super) addresses: Vec<Option<[SocketAddr; 2]>>,
    pub(super) transmissions: Vec<Transmission>,
    /// Ids and QPs, by pid.
    pub(super) objects: HashMap<(u32, Object), Endpoint>,
    by_comm_id: HashMap<u32, Endpoint>,
    /// Every message that has been seen, with its transmissions that have not arrived.
    in_flight: HashMap<Rc<[u8]>, VecDeque<u32>>,
    /// Each id with its process and its two communication ids.
    links: Vec<((u32, Object), u32, u32)>,
}

impl Connections {
    /// Returns the index of the transmission, if this is the first record of one.
    pub(super) fn add(&mut self, record: &Record) -> Option<u32> {
        if let Entry::Linked { id, local, remote } = record.entry {
            self.links.push(((record.pid, id), local, remote));
        }
        let Entry::Message { way, bytes, .. } = &record.entry else { return None };
        let mad = Mad::parse(bytes).ok()?;
        let from = self.sender(&mad.message);
        let start = &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        let known = self.in_flight.get_key_value(start).map(|(start, _)| start.clone());
        let (repeated, start) = (known.is_some(), known.unwrap_or_else(|| start.into()));
        let (index, copies) =
            (self.transmissions.len() as u32, self.in_flight.entry(start.clone()).or_default());
        if *way == Way::Sent {
            copies.push_back(index);
            self.note_qp(record, &mad.message, from);
        } else if let Some(sent) = copies.pop_front() {
            copies.shrink_to_fit();
            self.transmissions[sent as usize].way = *way;
            return None;
        }
        self.transmissions.push(Transmission {
            start,
            length: bytes.len() as u32,
            from,
            way: *way,
            repeated,
        });
        Some(index)
    }

    /// Call after the last record, since an id can be linked before its first message.
    pub(super) fn finish(&mut self) {
        self.in_flight = HashMap::new();
        for (id, local, remote) in std::mem::take(&mut self.links) {
            self.objects.extend(self.place(local, remote).map(|place| (id, place)));
        }
    }

    /// The side that has these communication ids. Either may be zero.
    pub(super) fn place(&self, local: u32, remote: u32) -> Option<Endpoint> {
        let facing = |peer: &Endpoint| Endpoint { side: peer.side.other(), ..*peer };
        self.by_comm_id.get(&local).copied().or(self.by_comm_id.get(&remote).map(facing))
    }

    fn sender(&mut self, message: &Message) -> Endpoint {
        let known = |id: Option<softcm_wire::cm::CommId>| id.map(|id| id.0).filter(|&id| id != 0);
        let (sender, receiver) = (known(message.sender()), known(message.receiver()));
        let place_of = |id: Option<u32>| self.by_comm_id.get(&id?).copied();
        let facing = place_of(receiver).map(|place| Endpoint { side: place.side.other(), ..place });
        let place = facing.or(place_of(sender)).unwrap_or_else(|| {
            self.addresses.push(addresses(message));
            Endpoint { connection: self.addresses.len() - 1, side: Side::Active }
        });
        self.by_comm_id.extend(sender.map(|id| (id, place)));
        place
    }

    fn note_qp(&mut self, record: &Record, message: &Message, from: Endpoint) {
        let number = match message {
            Message::Req(request) => request.qp_num,
            Message::Rep(reply) => reply.qp_num,
            _ => return,
        };
        let qp = Object { kind: ObjectKind::Qp, number: number.into() };
        self.objects.insert((record.pid, qp), from);
    }

    /// The source and destination of a message from `place`.
    pub(super) fn route(&self, place: Endpoint) -> (IpAddr, IpAddr) {
        let unknown = [IpAddr::from(Ipv4Addr::UNSPECIFIED); 2];
        let ends =
            self.addresses[place.connection].map_or(unknown, |ends| ends.map(|end| end.ip()));
        (ends[place.side as usize], ends[place.side.other() as usize])
    }
}

fn addresses(message: &Message) -> Option<[SocketAddr; 2]> {
    let (service, gids) = match message {
        Message::Req(req) => (req.service_id, Some((req.path.local_gid, req.path.remote_gid))),
        Message::SidrReq(request) => (request.service_id, None),
        _ => return None,
    };
    let (source, destination) = match IpHeader::parse(message.private_data()) {
        Some(header) => ((header.source, header.source_port), header.destination),
        None => gids.map(|(local, remote)| ((local.ip(), 0), remote.ip()))?,
    };
    Some([source.into(), (destination, service.port()).into()])
}
