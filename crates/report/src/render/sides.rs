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
pub(super) struct Endpoint {
    pub(super) connection: usize,
    pub(super) side: Side,
}

/// One transmission of a message. Its sender's record and its receiver's are merged into this.
pub(super) struct Transmission<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) mad: Mad,
    pub(super) from: Endpoint,
    pub(super) way: Way,
    /// Whether it is a retransmission: the same bytes were sent before.
    pub(super) repeated: bool,
}

#[derive(Default)]
pub(super) struct Connections<'a> {
    /// The addresses of each connection's two sides, if its request is in the trace.
    pub(super) addresses: Vec<Option<[SocketAddr; 2]>>,
    /// Keyed by the index of the first record of each.
    pub(super) transmissions: HashMap<usize, Transmission<'a>>,
    /// Ids and QPs, by pid.
    pub(super) objects: HashMap<(u32, Object), Endpoint>,
    by_comm_id: HashMap<u32, Endpoint>,
}

impl<'a> Connections<'a> {
    pub(super) fn of(trace: &'a Trace) -> Self {
        let mut all = Self::default();
        let mut in_flight: HashMap<&[u8], VecDeque<usize>> = HashMap::new();
        for (index, record) in trace.records.iter().enumerate() {
            let Entry::Message { way, bytes, .. } = &record.entry else { continue };
            let Ok(mad) = Mad::parse(bytes) else { continue };
            let from = all.sender(&mad.message);
            let repeated = in_flight.contains_key(bytes.as_slice());
            let copies = in_flight.entry(bytes).or_default();
            match way {
                Way::Sent => {
                    copies.push_back(index);
                    all.note_qp(record, &mad.message, from);
                }
                _ => {
                    if let Some(sent) =
                        copies.pop_front().and_then(|at| all.transmissions.get_mut(&at))
                    {
                        sent.way = *way;
                        continue;
                    }
                }
            }
            all.transmissions.insert(index, Transmission { bytes, mad, from, way: *way, repeated });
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
