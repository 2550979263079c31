//! Plays one sequence on a simulated machine, whose one process has all of the ids.

use std::collections::BTreeMap;
use std::sync::Arc;

use softcm_cm_core::sim::{Fate, Node, Simulator, Unmodelled};
use softcm_cm_core::{Errno, EventKind, IdNumber, Result};
use softcm_ucma_shim::{Channel, Handle, Ucma};

use crate::messages::{Action, Messages};
use crate::names::{self, CHANNELS};
use crate::step::{Command, Step};
use crate::{FileError, Line, Sequence, answers, commands};

/// Names no id.
pub(crate) const NO_HANDLE: u32 = 0x7fff_ffff;

/// What a step gave.
#[derive(Debug, PartialEq, Eq)]
pub struct Answer {
    /// As the C player prints it.
    pub text: String,
    /// The messages that are held after the step.
    pub held: Vec<String>,
}

/// What a sequence gave.
#[derive(Debug, PartialEq, Eq)]
pub struct Played {
    /// One for each line.
    pub answers: Vec<Answer>,
    /// The lines that were to hold, drop or duplicate a message, and met none.
    pub unused_lines: Vec<usize>,
    /// The name in the sequence of each id in the trace that has one.
    pub names: BTreeMap<u64, String>,
    /// The text of a trace file.
    pub trace: String,
}

/// A name for an id, which may not have been created yet.
pub(crate) struct Id {
    name: String,
    /// Counts the names from 1, in the order in which they are met.
    pub(crate) tag: u64,
    pub(crate) handle: u32,
    pub(crate) channel: usize,
    pub(crate) groups: [u32; names::GROUPS.len()],
    pub(crate) is_datagram: bool,
}

struct Player {
    network: Simulator,
    node: Node,
    ucma: Ucma,
    /// Each is opened when it is first used.
    channels: [Option<Channel>; CHANNELS.len()],
    ids: Vec<Id>,
    requests: usize,
    numbers: BTreeMap<u64, String>,
    messages: Arc<Unmodelled<Messages>>,
}

/// Fails at a step that creates an id which exists.
pub fn play(sequence: &Sequence) -> std::result::Result<Played, FileError> {
    let mut player = Player::new();
    let answers = sequence.lines.iter().map(|line| player.answer(line));
    let answers = answers.collect::<std::result::Result<_, _>>()?;
    let unused_lines = player.messages.lock().unused_lines();
    Ok(Played {
        answers,
        unused_lines,
        names: player.numbers.clone(),
        trace: player.network.trace(),
    })
}

impl Player {
    fn new() -> Self {
        let network = Simulator::traced();
        let node = network.add_node(names::DEVICE);
        node.add_address(names::DEVICE_V6);
        let messages = Arc::<Unmodelled<Messages>>::default();
        let (rules, tracer) = (messages.clone(), network.clone());
        network.set_filter(move |packet| {
            let (fate, is_held) = rules.lock().fate(packet);
            if is_held {
                tracer.note_hold(packet);
            }
            fate
        });
        let ucma = Ucma::new(node.cm().clone());
        let (channels, ids, numbers) = Default::default();
        Self { network, node, ucma, channels, ids, requests: 0, numbers, messages }
    }

    fn answer(&mut self, line: &Line) -> std::result::Result<Answer, FileError> {
        if let Step::Command(name, Command::Create { .. }) = &line.step
            && self.ids.iter().any(|id| id.name == *name && id.handle != NO_HANDLE)
        {
            let cause = format!("create: '{name}' exists already");
            return Err(FileError::Line { line: line.number, cause });
        }
        let mut text = self.take(line).unwrap_or_else(answers::error);
        self.network.settle();
        let readable = CHANNELS.iter().filter(|&&(_, index)| self.is_readable(index));
        let readable: String = readable.map(|&(name, _)| name).collect();
        if !readable.is_empty() {
            text = format!("{text} [{readable}]");
        }
        Ok(Answer { text, held: self.messages.lock().held() })
    }

    fn take(&mut self, line: &Line) -> Result<String> {
        let add_rule = |action, selector, count| {
            self.messages.lock().add(line.number, action, selector, count);
        };
        match &line.step {
            Step::Command(name, command) => return self.command(name, *command),
            Step::Get(channel) => return self.get_event(*channel),
            Step::Drain => return self.drain(),
            Step::Close(channel) => self.close(*channel),
            Step::Wait(time) => self.network.advance(*time),
            Step::Unplug if self.node.device().is_some() => self.node.unplug(),
            Step::Plug if self.node.device().is_none() => self.node.plug(),
            Step::Unplug | Step::Plug => return Ok("failed".to_owned()),
            Step::Hold(selector) => add_rule(Action::Hold, selector, None),
            Step::Drop(selector, count) => add_rule(Action::Drop, selector, *count),
            Step::Duplicate(selector) => add_rule(Action::Duplicate, selector, Some(1)),
            Step::Release(selector) => {
                let released = self.messages.lock().release(selector);
                let Some(packets) = released else { return Ok("nothing".to_owned()) };
                packets.iter().for_each(|packet| self.network.release(packet));
            }
        }
        Ok("ok".to_owned())
    }

    fn channel(&mut self, index: usize) -> Channel {
        self.channels[index].get_or_insert_with(|| self.ucma.open_channel(())).clone()
    }

    fn is_readable(&self, index: usize) -> bool {
        self.channels[index].as_ref().is_some_and(|channel| channel.queued() > 0)
    }

    fn close(&mut self, index: usize) {
        self.channels[index].take().inspect(Channel::close);
        self.ids.iter_mut().filter(|id| id.channel == index).for_each(|id| id.handle = NO_HANDLE);
    }

    /// The name's place in `ids`.
    fn place_of(&mut self, name: &str) -> usize {
        self.ids.iter().position(|id| id.name == name).unwrap_or_else(|| {
            self.ids.push(Id {
                name: name.to_owned(),
                tag: self.ids.len() as u64 + 1,
                handle: NO_HANDLE,
                channel: 0,
                groups: [NO_HANDLE; names::GROUPS.len()],
                is_datagram: false,
            });
            self.ids.len() - 1
        })
    }

    fn command(&mut self, name: &str, command: Command) -> Result<String> {
        let place = self.place_of(name);
        if let Command::Create { channel, .. } = command {
            self.ids[place].channel = channel;
        }
        let own = self.channel(self.ids[place].channel);
        let destination = match command {
            Command::Migrate { channel } => self.channel(channel),
            _ => own.clone(),
        };
        let details = commands::send(command, &mut self.ids[place], &own, &destination);
        self.learn_numbers(place);
        details.map(|details| format!("ok{details}"))
    }

    /// Notes what messages and the trace call the id.
    fn learn_numbers(&mut self, place: usize) {
        let channel = self.channel(self.ids[place].channel);
        let Id { name, handle, .. } = &self.ids[place];
        let Ok(info) = channel.query(Handle(*handle)) else { return };
        let IdNumber(number) = info.number;
        self.numbers.insert(number, name.clone());
        if let Some(comm_ids) = info.comm_ids {
            self.messages.lock().name_sender(name, comm_ids);
        }
    }

    fn get_event(&mut self, channel: usize) -> Result<String> {
        let event = commands::get_event(&self.channel(channel))?;
        let kind = EventKind::ALL.iter().find(|&&kind| kind as u32 == event.event);
        let (&kind, id) =
            kind.zip(self.ids.iter().find(|id| id.tag == event.uid)).ok_or(Errno::EIO)?;
        let (mut text, is_datagram) = (format!("{kind} {}", id.name), id.is_datagram);
        if kind == EventKind::ConnectRequest {
            self.requests += 1;
            let place = self.place_of(&format!("r{}", self.requests));
            let child = &mut self.ids[place];
            (child.handle, child.channel, child.is_datagram) = (event.id, channel, is_datagram);
            text = format!("{text} new={}", child.name);
            self.learn_numbers(place);
        }
        Ok(text + &answers::event_details(&event, is_datagram))
    }

    fn drain(&mut self) -> Result<String> {
        let mut events = Vec::new();
        for (name, channel) in CHANNELS {
            while self.is_readable(channel) {
                events.push(format!("{name}: {}", self.get_event(channel)?));
            }
        }
        Ok(if events.is_empty() { "nothing".to_owned() } else { events.join("; ") })
    }
}

/// The filter holds the simulator, and each channel its handles, so they must be let go by hand.
impl Drop for Player {
    fn drop(&mut self) {
        self.channels.iter().flatten().for_each(Channel::close);
        self.network.set_filter(|_| Fate::Drop);
    }
}
