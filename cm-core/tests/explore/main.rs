//! Two endpoints of the pure handshake, under every order of calls, timeouts and network faults.
//!
//! A fault loses a message, duplicates it, or lets it overtake those before it. A timer may expire
//! at any moment. A retransmission made while messages still travel counts as a fault too: it is a
//! duplicate of the sender's own making. `SOFTCM_EXPLORE_RETRIES` sets how often a message is
//! repeated: once by default, since Linux's 15 take minutes.

mod machine;

use std::collections::HashSet;

use machine::{Input, Machine, MadNumber, Outcome, Side};
use rustc_hash::FxHashMap;
use softcm_cm_core::HandshakeState::{self, *};
use softcm_cm_core::MessageKind;
use softcm_cm_core::handshake::{Signal, Timer};

const ACTIVE: usize = 0;
const PASSIVE: usize = 1;
const FAULTS: u8 = 3;

/// What a program knows of its connection from its own calls and the signals it has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Story {
    Asking,
    Asked,
    Answered,
    Accepting,
    Connected,
    Disconnected,
    Failed,
    Over,
}

impl Story {
    /// `None` if the signal may not come now.
    fn hear(self, signal: Signal) -> Option<Self> {
        use Story::*;
        Some(match (self, signal) {
            (Asking, Signal::Replied) => Answered,
            (Accepting, Signal::Established) => Connected,
            (Asking | Accepting, Signal::Unreachable) => Failed,
            (Asking | Asked | Answered | Accepting | Connected, Signal::Rejected) => Failed,
            // The RDMA CM passes on only the first of these, and no timewait after a failure.
            (Accepting | Connected | Disconnected, Signal::Disconnected { .. }) => Disconnected,
            (Disconnected | Failed, Signal::TimewaitOver) => Over,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Endpoint {
    side: Side,
    timer_runs: bool,
    story: Story,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    /// `None` before a request comes, and after destruction.
    endpoints: [Option<Endpoint>; 2],
    /// The messages on their way to each endpoint.
    wires: [Vec<MadNumber>; 2],
    faults_left: u8,
    /// A request that comes after its id has finished makes another, with a new name.
    last_name: u8,
    /// No fault has struck and no wait has run out.
    is_calm: bool,
}

/// A world but for its `faults_left`, packed.
type Key = ([Option<Endpoint>; 2], [u8; 24]);

impl World {
    fn key(&self) -> Key {
        let head = [self.last_name, self.is_calm.into(), self.wires[ACTIVE].len() as u8];
        let mads =
            self.wires.iter().flatten().map(|&mad_number| u8::try_from(mad_number + 1).unwrap());
        let mut packed = [0; 24];
        for (place, byte) in head.into_iter().chain(mads).enumerate() {
            packed[place] = byte;
        }
        (self.endpoints, packed)
    }
}

struct Visit {
    /// A visit covers those with fewer faults left.
    faults_left: u8,
    /// Every world that follows has been visited.
    finished: bool,
}

struct Explorer {
    machine: Machine,
    worlds: FxHashMap<Key, Visit>,
    deliveries: HashSet<(HandshakeState, MessageKind, Option<Signal>)>,
}

impl Explorer {
    fn state(&self, endpoint: Option<Endpoint>) -> HandshakeState {
        endpoint.map_or(Idle, |endpoint| self.machine.side(endpoint.side).state())
    }

    fn carry_out(&self, world: &mut World, who: usize, outcome: Outcome) {
        let endpoint = world.endpoints[who].as_mut().unwrap();
        endpoint.side = outcome.side;
        if outcome.timer != Timer::Keep {
            endpoint.timer_runs = outcome.timer != Timer::Stop;
        }
        if let Some(signal) = outcome.signal {
            let story = endpoint.story;
            endpoint.story =
                story.hear(signal).unwrap_or_else(|| panic!("{signal:?} when {story:?}"));
        }
        let state = self.machine.side(outcome.side).state();
        let waits =
            matches!(state, ReqSent | MraReqRcvd | RepSent | MraRepRcvd | DreqSent | Timewait);
        assert_eq!(endpoint.timer_runs, waits, "the timer in {state:?}");
        world.wires[1 - who].extend(outcome.send);
    }

    fn call(&mut self, world: &World, who: usize, input: Input) -> Option<World> {
        let endpoint = world.endpoints[who]?;
        let possible = match input {
            Input::Expire => endpoint.timer_runs,
            Input::DataArrives => self.state(world.endpoints[1 - who]) == Established,
            _ => true,
        };
        let outcome = self.machine.apply(endpoint.side, input).filter(|_| possible)?;
        let mut next = world.clone();
        let is_early = world.wires.iter().any(|wire| !wire.is_empty());
        if input == Input::Expire && outcome.send.is_some() && is_early {
            next.faults_left = world.faults_left.checked_sub(1)?;
        }
        self.carry_out(&mut next, who, outcome);
        let story = &mut next.endpoints[who].as_mut()?.story;
        match input {
            Input::Accept => *story = Story::Accepting,
            Input::Confirm => *story = Story::Connected,
            Input::Reject => *story = Story::Failed,
            Input::Expire if *story != Story::Over => next.is_calm = false,
            Input::Destroy => {
                assert_eq!(
                    self.state(next.endpoints[who].take()),
                    Idle,
                    "destruction ends in IDLE"
                );
            }
            _ => {}
        }
        (next != *world).then_some(next)
    }

    fn deliver(&mut self, world: &mut World, who: usize, mad_number: MadNumber) {
        let endpoint = world.endpoints[who];
        let taken =
            endpoint.and_then(|own| self.machine.apply(own.side, Input::Receive(mad_number)));
        if let Some(outcome) = taken {
            let kind = self.machine.message(mad_number).kind();
            self.deliveries.insert((self.state(endpoint), kind, outcome.signal));
            self.carry_out(world, who, outcome);
        } else if let Some(side) = self.machine.requested(mad_number, world.last_name + 1) {
            assert!(
                matches!(self.state(endpoint), Idle | Timewait),
                "a duplicate made a second id"
            );
            world.last_name += 1;
            world.endpoints[who] = Some(Endpoint { side, timer_runs: false, story: Story::Asked });
        } else {
            world.wires[1 - who].extend(self.machine.stray_answer(mad_number));
        }
    }

    fn successors(&mut self, world: &World) -> Vec<World> {
        use Input::*;
        let mut all = Vec::new();
        for who in [ACTIVE, PASSIVE] {
            for input in [Accept, Confirm, Reject, Disconnect, DataArrives, Ignore, Destroy, Expire]
            {
                all.extend(self.call(world, who, input));
            }
            for (place, &mad_number) in world.wires[who].iter().enumerate() {
                let mut add = |is_fault: bool, leaves: bool, arrives: bool| {
                    let Some(faults_left) = world.faults_left.checked_sub(is_fault.into()) else {
                        return;
                    };
                    let is_calm = world.is_calm && !is_fault;
                    let mut next = World { faults_left, is_calm, ..world.clone() };
                    if leaves {
                        next.wires[who].remove(place);
                    }
                    if arrives {
                        self.deliver(&mut next, who, mad_number);
                    }
                    all.push(next);
                };
                add(place > 0, true, true);
                if place == 0 {
                    add(true, true, false);
                    add(true, false, true);
                }
            }
        }
        all
    }

    fn check(&self, world: &World) {
        let states = world.endpoints.map(|endpoint| self.state(endpoint));
        if world.is_calm && world.wires.iter().all(Vec::is_empty) && states.contains(&Established) {
            assert_eq!(states, [Established; 2], "half open although nothing went wrong");
        }
        if let ([Established, Established], [Some(active), Some(passive)]) =
            (states, world.endpoints)
        {
            let [ours, theirs] = [active, passive].map(|own| self.machine.side(own.side).terms());
            assert_eq!((ours.local_qp, ours.send_psn), (theirs.remote_qp, theirs.receive_psn));
            assert_eq!((ours.remote_qp, ours.receive_psn), (theirs.local_qp, theirs.send_psn));
        }
    }

    fn visit(&mut self, mut world: World) {
        // An active side that has finished takes no message, though a DREQ is still answered.
        if self.state(world.endpoints[ACTIVE]) == Idle {
            world.wires[ACTIVE]
                .retain(|&own| self.machine.message(own).kind() == MessageKind::Dreq);
        }
        let (key, faults_left) = (world.key(), world.faults_left);
        if let Some(known) = self.worlds.get(&key) {
            let is_loop = !known.finished && known.faults_left == faults_left;
            assert!(!is_loop, "the two sides can go on for ever: {world:?}");
            if known.faults_left >= faults_left {
                return;
            }
        }
        self.check(&world);
        let successors = self.successors(&world);
        if successors.is_empty() {
            let is_empty = world.endpoints == [None; 2] && world.wires.iter().all(Vec::is_empty);
            assert!(is_empty, "something is left at the end: {world:?}");
        }
        self.worlds.insert(key, Visit { faults_left, finished: false });
        successors.into_iter().for_each(|next| self.visit(next));
        self.worlds.insert(key, Visit { faults_left, finished: true });
    }
}

#[test]
fn every_order_settles() {
    let retries = std::env::var("SOFTCM_EXPLORE_RETRIES").map_or(1, |text| text.parse().unwrap());
    let mut machine = Machine::new();
    let request = machine.connect(retries);
    let client = Endpoint { side: request.side, timer_runs: true, story: Story::Asking };
    let mut explorer =
        Explorer { machine, worlds: FxHashMap::default(), deliveries: HashSet::new() };
    explorer.visit(World {
        endpoints: [Some(client), None],
        wires: [Vec::new(), request.send.into_iter().collect()],
        faults_left: FAULTS,
        last_name: 1,
        is_calm: true,
    });
    println!("{} worlds with {FAULTS} faults and {retries} retries", explorer.worlds.len());

    // The REJ after the REP and after the RTU were reached, and were delivered.
    for state in [RepRcvd, Established] {
        assert!(explorer.deliveries.contains(&(state, MessageKind::Rej, Some(Signal::Rejected))));
        assert!(!explorer.deliveries.contains(&(state, MessageKind::Rej, None)));
    }
    let states: HashSet<_> = explorer.deliveries.iter().map(|&(state, ..)| state).collect();
    assert_eq!(states.len(), 11, "messages reached only {states:?}");
}
