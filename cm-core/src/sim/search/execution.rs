//! One run of a scenario, step by step.
//!
//! The usual step delivers the oldest message. If there is none it fires the next timer, and if no
//! timer is left it delivers a message that was kept back. Handlers run as soon as they are ready.

use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use super::moves::Move;
use super::{Search, panics};
use crate::sim::network::Due;
use crate::sim::trace::{Entry, Record, call_name};
use crate::sim::{Node, Packet, Simulator};

/// The most steps that a failure prints from each end of a long schedule.
const STEPS_SHOWN: usize = 30;

/// A step in words, and how many of the trace's records came before it.
struct Told {
    time: Duration,
    words: String,
    records: usize,
}

pub(super) struct Execution<'a> {
    search: &'a Search,
    simulator: Simulator,
    /// Delayed messages and duplicates.
    kept_back: Vec<Packet>,
    /// The messages whose every copy is lost.
    silenced: Vec<Packet>,
    steps: usize,
    /// Kept only if the simulator is traced.
    story: Vec<Told>,
}

impl<'a> Execution<'a> {
    pub(super) fn new(search: &'a Search, simulator: Simulator) -> Self {
        let (kept_back, silenced, story) = Default::default();
        Self { search, simulator, kept_back, silenced, steps: 0, story }
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// At each step `choose` gets the step's number and the unusual moves, and may pick one.
    pub(super) fn run<Check: FnOnce()>(
        &mut self,
        scenario: &impl Fn(&Simulator) -> Check,
        mut choose: impl FnMut(usize, &[Move]) -> Result<Option<Move>, String>,
    ) -> Result<(), String> {
        let check = panics::caught(|| scenario(&self.simulator))?;
        let mut to_the_end = || {
            while self.step(&mut choose)? {}
            Ok(())
        };
        // The check may own ids, so it must outlive the steps even if they fail.
        let ended = panics::caught(&mut to_the_end).and_then(|ended| ended);
        self.tell(|| if ended.is_ok() { "the check runs" } else { "the run stops" }.to_owned());
        panics::caught(|| ended.map(|()| check()))?
    }

    /// Gives `false` when the run is over.
    fn step(
        &mut self,
        choose: &mut impl FnMut(usize, &[Move]) -> Result<Option<Move>, String>,
    ) -> Result<bool, String> {
        self.simulator.run_handlers();
        let (oldest, timers) = (self.oldest_packet(), self.first_timers());
        let is_over = oldest.is_none() && timers.is_empty() && self.kept_back.is_empty();
        let chosen = choose(self.steps + 1, &self.moves(oldest.as_ref(), timers.len()))?;
        if is_over && chosen.is_none() {
            return Ok(false);
        }
        if self.steps == self.search.max_steps {
            return Err(format!(
                "it had not ended after {} steps. If it is meant to go on, set Search::horizon",
                self.steps
            ));
        }
        self.steps += 1;
        match (chosen, oldest, timers.first()) {
            (Some(chosen), ..) => self.make(chosen, &timers),
            (None, Some(_), _) => {
                let packet = self.take_oldest("arrives");
                self.simulator.carry(packet);
            }
            (None, None, Some(&timer)) => self.fire(timer, ""),
            (None, None, None) => self.release(0),
        }
        Ok(true)
    }

    /// Discards the messages that are silenced or have no receiver, since no choice changes their fate.
    fn oldest_packet(&self) -> Option<Packet> {
        let mut network = self.simulator.0.network.lock();
        loop {
            let packet = network.sent.front()?;
            let is_silenced = self.silenced.iter().any(|lost| lost.bytes() == packet.bytes());
            if !is_silenced && network.arrival(packet).is_some() {
                return Some(packet.clone());
            }
            network.sent.pop_front();
        }
    }

    /// All that are due at the earliest time. The managers are asked, because the wake-ups that they
    /// have ordered may be for timers that have since stopped.
    fn first_timers(&self) -> Vec<(Duration, Due)> {
        let of_protocol = self.simulator.managers().into_iter();
        let mut due: Vec<_> = of_protocol
            .filter_map(|(index, cm)| Some((cm.lock().next_deadline()?, Due::Timers(index))))
            .collect();
        let network = self.simulator.0.network.lock();
        due.extend(network.delayed.keys().map(|&at| (at.0, Due::Packet(at))));
        due.extend(network.own_timers.keys().map(|&at| (at.0, Due::OwnTimer(at))));
        due.sort();
        let first = due.first().map(|&(time, _)| time).filter(|&time| time <= self.search.horizon);
        due.retain(|&(time, _)| Some(time) == first);
        due
    }

    /// All that the search allows, less the one that is the usual step.
    fn moves(&self, oldest: Option<&Packet>, timers: usize) -> Vec<Move> {
        let mut moves = Vec::new();
        if let Some(kind) = oldest.map(Packet::kind) {
            let faults = [Move::Lose, Move::LoseEveryCopy, Move::Duplicate, Move::Delay];
            moves.extend(faults.map(|fault| fault(kind)));
        }
        moves.extend((usize::from(oldest.is_none())..timers).map(Move::Timer));
        let kept_back = self.kept_back.iter().enumerate();
        let releases = kept_back.map(|(index, packet)| Move::Release(index, packet.kind()));
        moves.extend(releases.skip(usize::from(oldest.is_none() && timers == 0)));
        for machine in self.simulator.0.network.lock().machines.iter().filter(|it| !it.is_dead) {
            let address = machine.addresses[0];
            moves.extend(machine.device.map(|_| Move::Unplug(address)));
            moves.push(Move::Kill(address));
        }
        moves.retain(|own| own.fault().is_none_or(|fault| self.search.faults.contains(&fault)));
        moves
    }

    fn make(&mut self, chosen: Move, timers: &[(Duration, Due)]) {
        match chosen {
            Move::Lose(_) => drop(self.take_oldest("is LOST")),
            Move::LoseEveryCopy(_) => {
                let packet = self.take_oldest("is LOST, and so is every copy of it");
                self.silenced.push(packet);
            }
            Move::Duplicate(_) => {
                let packet = self.take_oldest("arrives, and is DUPLICATED");
                self.kept_back.push(packet.clone());
                self.simulator.carry(packet);
            }
            Move::Delay(_) => {
                let packet = self.take_oldest("is DELAYED");
                self.simulator.note_hold(&packet);
                self.kept_back.push(packet);
            }
            Move::Release(index, _) => self.release(index),
            Move::Timer(index) => self.fire(timers[index], ", AHEAD of what was next"),
            Move::Unplug(address) => {
                self.tell(|| format!("the device of {address} is REMOVED"));
                self.node(address).unplug();
            }
            Move::Kill(address) => {
                self.tell(|| format!("the process on {address} is KILLED"));
                self.node(address).kill_now();
            }
        }
    }

    fn take_oldest(&mut self, fate: &str) -> Packet {
        let oldest = self.simulator.0.network.lock().sent.pop_front();
        let packet = oldest.expect("the step was offered because a message is on its way");
        self.tell(|| format!("{packet} {fate}"));
        packet
    }

    fn release(&mut self, index: usize) {
        let packet = self.kept_back.remove(index);
        self.tell(|| format!("{packet} arrives late"));
        self.simulator.release(&packet);
    }

    fn fire(&mut self, (time, due): (Duration, Due), remark: &str) {
        let mut network = self.simulator.0.network.lock();
        network.now = network.now.max(time);
        let (what, machine) = match due {
            Due::Packet(at) => ("a delayed message arrives", network.delayed[&at].to()),
            Due::Timers(index) => ("a protocol timer fires", network.machines[index].addresses[0]),
            Due::OwnTimer(at) => {
                ("your timer fires", network.machines[network.own_timers[&at].0].addresses[0])
            }
        };
        drop(network);
        self.tell(|| format!("{what} on {machine}{remark}"));
        self.simulator.jump_to(time, due);
    }

    fn node(&self, address: IpAddr) -> Node {
        let index = self.simulator.0.network.lock().find(address).expect("nodes are never removed");
        Node {
            simulator: self.simulator.clone(),
            index,
            address,
            cm: self.simulator.manager(index),
        }
    }

    fn tell(&mut self, words: impl FnOnce() -> String) {
        let network = self.simulator.0.network.lock();
        if let Some(recorder) = &network.recorder {
            let records = recorder.records.len();
            self.story.push(Told { time: network.now, words: words(), records });
        }
    }

    /// A line for each step, and under it the calls and events that followed.
    pub(super) fn story(&self) -> String {
        let network = self.simulator.0.network.lock();
        let records = network.recorder.as_ref().map_or(&[][..], |recorder| &recorder.records);
        let (mut text, mut told) = (String::new(), 0);
        for (index, step) in self.story.iter().enumerate() {
            let before = &records[std::mem::replace(&mut told, step.records)..step.records];
            if (STEPS_SHOWN..self.story.len().saturating_sub(STEPS_SHOWN)).contains(&index) {
                text += if index == STEPS_SHOWN { "     …\n" } else { "" };
                continue;
            }
            for Record { machine, entry, .. } in before {
                if let Some((id, what)) = deed(entry) {
                    let address = network.machines[*machine].addresses[0];
                    let _ = writeln!(text, "{:20}{address} id {}: {what}", "", id.0);
                }
            }
            let seconds = step.time.as_secs_f64();
            let _ = writeln!(text, "{:4} {seconds:9.3} s  {}", index + 1, step.words);
        }
        text
    }

    pub(super) fn trace(&self) -> String {
        self.simulator.trace()
    }
}

/// What an id did or was told, if a failure shows it.
fn deed(entry: &Entry) -> Option<(crate::IdNumber, String)> {
    Some(match *entry {
        Entry::Call(id, command) => (id, call_name(command).to_owned()),
        Entry::Failed(id, command, errno) => (id, format!("{} gave {errno:?}", call_name(command))),
        Entry::Event { id, kind, status: 0 } => (id, kind.to_string()),
        Entry::Event { id, kind, status } => (id, format!("{kind} (status {status})")),
        Entry::Destroyed(id) => (id, "destroyed".to_owned()),
        _ => return None,
    })
}

/// Handlers, timers and filters hold the simulator that holds them, so each run would leak without this.
impl Drop for Execution<'_> {
    fn drop(&mut self) {
        let shared = &self.simulator.0;
        // Once it is dead, a node takes no new timer from a handler that is being dropped.
        shared.network.lock().machines.iter_mut().for_each(|machine| machine.is_dead = true);
        let timers = std::mem::take(&mut shared.network.lock().own_timers);
        let (filter, managers) = (shared.filter.lock().take(), shared.managers.lock().clone());
        // The verdict is in, and state that a panic has left behind may well panic again.
        let _ = panics::caught(|| {
            drop((timers, filter));
            for cm in managers {
                let keys = cm.lock().all_keys();
                keys.into_iter().for_each(|key| cm.destroy(key));
            }
        });
    }
}
