//! Two engines joined by a wire, in virtual time.

mod host;
mod side;

pub use host::*;
pub use side::*;
pub use softcm_abi::WcStatus::*;
pub use softcm_abi::*;
pub use softcm_verbs::*;
pub use std::time::Duration;

pub const WINDOW: u16 = 16;
pub const REMOTE: Route = Route::Remote { host: 0, window: WINDOW };
/// What a `timeout` attribute of 17 means.
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << 17);
const STEP_LIMIT: usize = 1_000_000;

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Local,
    Remote,
    /// Of a hundred packets, five are lost, five doubled and five overtaken.
    Rough {
        seed: u64,
    },
}

pub struct Pair {
    pub a: Side,
    pub b: Side,
    pub wire: Wire,
    /// Every packet is lost.
    pub is_cut: bool,
    random: Random,
    /// Packets that others are overtaking, by receiver.
    late: [Vec<Packet>; 2],
}

/// Runs a test on both wires that lose nothing.
pub fn on_sound_wires(test: impl Fn(&mut Pair)) {
    for wire in [Wire::Local, Wire::Remote] {
        println!("on {wire:?}");
        test(&mut Pair::new(wire));
    }
}

pub fn on_every_wire(test: impl Fn(&mut Pair)) {
    on_sound_wires(&test);
    for seed in 0..20 {
        println!("on a rough wire with seed {seed}");
        test(&mut Pair::new(Wire::Rough { seed }));
    }
}

impl Pair {
    pub fn new(wire: Wire) -> Self {
        Self::with_card(wire, Card::DEFAULT)
    }

    pub fn with_card(wire: Wire, card: Card) -> Self {
        let side = |index| match wire {
            Wire::Local => Side::with_card(index, Route::Local(1 - index as u32), card),
            _ => Side::with_card(index, REMOTE, card),
        };
        let random = Random(if let Wire::Rough { seed } = wire { seed } else { 0 });
        Self { a: side(0), b: side(1), wire, is_cut: false, random, late: Default::default() }
    }

    pub fn connect(&self, service: QpType) -> (Qpn, Qpn) {
        self.connect_with(service, usual_attributes())
    }

    pub fn connect_with(&self, service: QpType, attributes: ibv_qp_attr) -> (Qpn, Qpn) {
        self.connect_unlike(service, attributes, attributes)
    }

    /// Lets each side see what the other has published so far.
    pub fn show_published(&self) {
        let (mut a, mut b) = (self.a.engine(), self.b.engine());
        (a.host().peers, b.host().peers) = (b.host().published, a.host().published);
    }

    pub fn connect_unlike(
        &self,
        service: QpType,
        at_a: ibv_qp_attr,
        at_b: ibv_qp_attr,
    ) -> (Qpn, Qpn) {
        let (first, second) = (self.a.create_qp(service, None), self.b.create_qp(service, None));
        self.a.start_qp(first, service, second, at_a);
        self.b.start_qp(second, service, first, at_b);
        (first, second)
    }

    pub fn now(&self) -> Duration {
        self.a.engine().host().now
    }

    /// Takes what side `from` has sent, and returns whether there was anything.
    pub fn carry(&mut self, from: usize) -> bool {
        let sides = [&self.a, &self.b];
        let sent = sides[from].take_sent();
        let (mut arriving, late) = (Vec::new(), std::mem::take(&mut self.late[1 - from]));
        let any = !sent.is_empty() || !late.is_empty();
        for packet in sent.into_iter().filter(|_| !self.is_cut) {
            match (self.wire, self.random.below(100)) {
                (Wire::Rough { .. }, 0..5) => {}
                (Wire::Rough { .. }, 5..10) => arriving.extend([packet.clone(), packet]),
                (Wire::Rough { .. }, 10..15) => self.late[1 - from].push(packet),
                _ => arriving.push(packet),
            }
        }
        for packet in late {
            arriving.insert(self.random.below(arriving.len() + 1), packet);
        }
        sides[1 - from].receive(&arriving);
        let mut sender = sides[from].engine();
        let route = sender.host().route;
        sender.resume(route);
        any
    }

    /// Until no packet is under way and no timer is set.
    pub fn settle(&mut self) {
        self.run_for(Duration::from_secs(3600));
        assert_eq!([&self.a, &self.b].map(|side| side.engine().host().wake), [None; 2]);
    }

    /// As [`run_for`](Self::run_for), but the clock goes on after the last timer.
    pub fn let_pass(&mut self, time: Duration) {
        let end = self.now() + time;
        self.run_for(time);
        [&self.a, &self.b].into_iter().for_each(|side| side.engine().host().now = end);
    }

    /// Packets take no time.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        for _ in 0..STEP_LIMIT {
            if self.carry(0) | self.carry(1) {
                continue;
            }
            let sides = [&self.a, &self.b];
            let next = sides.iter().filter_map(|side| side.engine().host().wake).min();
            let Some(now) = next.filter(|next| *next <= end) else { return };
            for mut engine in sides.map(Side::engine) {
                engine.host().now = now;
                if engine.host().wake.take_if(|wake| *wake <= now).is_some() {
                    engine.run_timers();
                }
            }
        }
        panic!("the engines never come to rest");
    }
}

impl Side {
    pub fn take_sent(&self) -> Vec<Packet> {
        self.engine().host().sent.drain(..).collect()
    }

    /// One batch from the other side. Returns how many packets found their QP.
    pub fn receive(&self, packets: &[Packet]) -> usize {
        let mut engine = self.engine();
        let from = engine.host().route;
        let found = packets.iter().filter(|it| engine.receive(from, &it.header, &it.payload));
        let found = found.count();
        engine.flush_acks();
        found
    }
}
