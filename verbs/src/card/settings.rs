//! The names by which card files know a card's fields, and the variable that carries them to a process.

use crate::Card;
use softcm_abi::Mtu;
use std::fmt;
use std::ops::RangeInclusive;

/// A device may have far more vectors than the default card, and they cost nothing.
const MAX_VECTORS: u32 = 1024;

/// A table of a card file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Limits,
    Verbs,
    Behaviour,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Limits, Self::Verbs, Self::Behaviour];

    pub fn name(self) -> &'static str {
        match self {
            Self::Limits => "limits",
            Self::Verbs => "verbs",
            Self::Behaviour => "behaviour",
        }
    }
}

/// One field of a card.
pub struct Setting<'a> {
    pub section: Section,
    pub name: &'static str,
    pub value: Value<'a>,
}

pub enum Value<'a> {
    Count(&'a mut u32, RangeInclusive<u32>),
    Size(&'a mut u64),
    Mtu(&'a mut Mtu),
    Switch(&'a mut bool),
}

impl Value<'_> {
    /// The least and the most that it can be. A switch is 0 or 1.
    pub fn range(&self) -> RangeInclusive<u64> {
        match self {
            Self::Count(_, range) => (*range.start()).into()..=(*range.end()).into(),
            Self::Size(_) => 1..=u64::MAX,
            Self::Mtu(_) => Mtu::B256.bytes().into()..=Mtu::B4096.bytes().into(),
            Self::Switch(_) => 0..=1,
        }
    }

    pub fn get(&self) -> u64 {
        match self {
            Self::Count(count, _) => (**count).into(),
            Self::Size(size) => **size,
            Self::Mtu(mtu) => mtu.bytes().into(),
            Self::Switch(is_on) => (**is_on).into(),
        }
    }

    /// `None`, with nothing changed, if it cannot be that.
    pub fn set(&mut self, number: u64) -> Option<()> {
        self.range().contains(&number).then_some(())?;
        match self {
            Self::Count(count, _) => **count = number as u32,
            Self::Size(size) => **size = number,
            Self::Mtu(mtu) => {
                **mtu = *Mtu::ALL.iter().find(|mtu| u64::from(mtu.bytes()) == number)?
            }
            Self::Switch(is_on) => **is_on = number == 1,
        }
        Some(())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch(is_on) => is_on.fmt(f),
            _ => self.get().fmt(f),
        }
    }
}

impl Card {
    /// Holds [`to_variable`](Self::to_variable). Without it, a process has the default card.
    pub const VARIABLE: &str = "SOFTCM_CARD";

    /// A limit has the name that `ibv_devinfo -v` gives it, if it gives one.
    pub fn settings(&mut self) -> Vec<Setting<'_>> {
        macro_rules! count {
            ($field:ident, $least:literal) => {
                Value::Count(&mut self.$field, $least..=Self::DEFAULT.$field)
            };
        }
        let limits = [
            ("max_qp", count!(max_qp, 1)),
            ("max_qp_wr", count!(max_queue_depth, 1)),
            ("max_sge", count!(max_sge, 1)),
            ("max_sge_rd", count!(max_read_sge, 1)),
            ("max_inline_data", count!(max_inline, 0)),
            ("max_qp_rd_atom", count!(max_dest_rd_atomic, 0)),
            ("max_qp_init_rd_atom", count!(max_rd_atomic, 0)),
            ("max_cq", count!(max_cq, 1)),
            ("max_cqe", count!(max_cq_depth, 1)),
            ("num_comp_vectors", Value::Count(&mut self.completion_vectors, 1..=MAX_VECTORS)),
            ("max_pd", count!(max_pd, 1)),
            ("max_mr", count!(max_regions, 1)),
            ("max_mr_size", Value::Size(&mut self.max_region_size)),
            ("max_mw", count!(max_windows, 0)),
            ("max_ah", count!(max_ah, 0)),
            ("max_srq", count!(max_srq, 0)),
            ("max_srq_wr", count!(max_srq_depth, 0)),
            ("max_srq_sge", count!(max_srq_sge, 0)),
            ("max_mcast_grp", count!(max_multicast_groups, 0)),
            ("max_mcast_qp_attach", count!(max_group_members, 0)),
            ("max_msg_sz", count!(max_message, 1)),
            ("active_mtu", Value::Mtu(&mut self.mtu)),
        ];
        let verbs = [
            ("resize_cq", &mut self.can_resize_cq),
            ("resize_srq", &mut self.can_resize_srq),
            ("rereg_mr", &mut self.can_reregister),
            ("atomics", &mut self.has_atomics),
            ("flush_and_atomic_write", &mut self.has_flush_and_atomic_write),
        ];
        let behaviour = [
            ("round_sizes_up", &mut self.rounds_queues_up),
            ("end_rnr_waits_early", &mut self.ends_rnr_waits_early),
            ("wait_for_listeners", &mut self.waits_for_listeners),
            ("hold_send_slots", &mut self.holds_send_slots),
            ("distinct_keys", &mut self.has_distinct_keys),
            ("spoil_failed_completions", &mut self.spoils_failed_completions),
            ("enforce_read_depth", &mut self.enforces_read_depth),
            ("count_locked_memory", &mut self.counts_locked_memory),
            ("read_buffers_late", &mut self.reads_buffers_late),
            ("replies_pass_sends", &mut self.lets_replies_pass_sends),
            ("writes_pass_reads", &mut self.lets_writes_pass_reads),
            ("interleave_queues", &mut self.interleaves_queues),
        ];
        let switch =
            |section| move |(name, it)| Setting { section, name, value: Value::Switch(it) };
        let limits = limits.map(|(name, value)| Setting { section: Section::Limits, name, value });
        (limits.into_iter())
            .chain(verbs.map(switch(Section::Verbs)))
            .chain(behaviour.map(switch(Section::Behaviour)))
            .collect()
    }

    /// Such as `seed=7,max_qp=32768,…`.
    pub fn to_variable(mut self) -> String {
        let seed = format!("seed={}", self.seed);
        let settings = self.settings();
        settings.iter().fold(seed, |text, it| format!("{text},{}={}", it.name, it.value.get()))
    }

    pub fn from_variable(text: &str) -> Option<Self> {
        let (mut card, mut seed) = (Self::DEFAULT, 0);
        let mut settings = card.settings();
        for pair in text.split(',') {
            let (name, number) = pair.split_once('=')?;
            let number = number.parse().ok()?;
            match name {
                "seed" => seed = number,
                _ => settings.iter_mut().find(|it| it.name == name)?.value.set(number)?,
            }
        }
        Some(Self { seed, ..card })
    }
}
