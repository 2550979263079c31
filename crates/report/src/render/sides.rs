//! Works out which ids and messages make up each connection.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use softcm_lab::trace::{Entry, Object, ObjectKind, Record, Trace, Way};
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
pub(super) struct Place {
    pub(super) connection: usize,
    pub(super) side: Side,
}

/// A message, once, however many processes recorded it.
pub(super) struct Passage<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) mad: Mad,
    pub(super) from: Place,
    pub(super) way: Way,
    /// Whether the same bytes went before.
    pub(super) repeated: bool,
}

#[derive(Default)]
pub(super) struct Connections<'a> {
    /// Of each connection's two sides, if its request is in the trace.
    pub(super) addresses: Vec<Option<[SocketAddr; 2]>>,
    /// By index of record.
    pub(super) passages: HashMap<usize, Passage<'a>>,
    /// Ids and QPs, by pid.
    pub(super) objects: HashMap<(u32, Object), Place>,
    by_comm_id: HashMap<u32, Place>,
}

impl<'a> Connections<'a> {
    pub(super) fn of(trace: &'a Trace) -> Self {
        let mut all = Self::default();
        let mut under_way: HashMap<&[u8], VecDeque<usize>> = HashMap::new();
        for (index, record) in trace.records.iter().enumerate() {
            let Entry::Message { way, bytes, .. } = &record.entry else { continue };
            let Ok(mad) = Mad::parse(bytes) else { continue };
            let from = all.sender(&mad.message);
            let repeated = under_way.contains_key(bytes.as_slice());
            let copies = under_way.entry(bytes).or_default();
            match way {
                Way::Sent => {
                    copies.push_back(index);
                    all.note_qp(record, &mad.message, from);
                }
                _ => {
                    if let Some(sent) = copies.pop_front().and_then(|at| all.passages.get_mut(&at))
                    {
                        sent.way = *way;
                        continue;
                    }
                }
            }
            all.passages.insert(index, Passage { bytes, mad, from, way: *way, repeated });
        }
        for record in &trace.records {
            let Entry::Linked { id, local, remote } = record.entry else { continue };
            if let Some(place) = all.place(local, remote) {
                all.objects.insert((record.pid, id), place);
            }
        }
        all
    }

    /// The side that has these communication ids. Either may be zero.
    pub(super) fn place(&self, local: u32, remote: u32) -> Option<Place> {
        let facing = |peer: &Place| Place { side: peer.side.other(), ..*peer };
        self.by_comm_id.get(&local).copied().or(self.by_comm_id.get(&remote).map(facing))
    }

    fn sender(&mut self, message: &Message) -> Place {
        let known = |id: Option<softcm_wire::cm::CommId>| id.map(|id| id.0).filter(|&id| id != 0);
        let (sender, receiver) = (known(message.sender()), known(message.receiver()));
        let place_of = |id: Option<u32>| self.by_comm_id.get(&id?).copied();
        let facing = place_of(receiver).map(|place| Place { side: place.side.other(), ..place });
        let place = facing.or(place_of(sender)).unwrap_or_else(|| {
            self.addresses.push(addresses(message));
            Place { connection: self.addresses.len() - 1, side: Side::Active }
        });
        self.by_comm_id.extend(sender.map(|id| (id, place)));
        place
    }

    fn note_qp(&mut self, record: &Record, message: &Message, from: Place) {
        let number = match message {
            Message::Req(request) => request.qp_num,
            Message::Rep(reply) => reply.qp_num,
            _ => return,
        };
        let qp = Object { kind: ObjectKind::Qp, number: number.into() };
        self.objects.insert((record.pid, qp), from);
    }

    /// The source and destination of a message from `place`.
    pub(super) fn route(&self, place: Place) -> (IpAddr, IpAddr) {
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
