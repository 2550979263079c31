//! Parses a rule. Each wrong part is replaced by the nearest valid one, so that an error can
//! suggest a whole valid rule.

mod cluster;

use std::str::FromStr;
use std::time::Duration;

use softcm_abi::WcStatus;

use super::{Action, Occurrences, Point, Rule, Scope, Selector};
use crate::cluster::{Change, Hosts, Probability, Shape};
use crate::names::COMPLETION_ERRORS;
use crate::text::printable;
use softcm_abi::Errno;

const MAX_RULE_LEN: usize = 400;
const MAX_DELAY: Duration = Duration::from_secs(3600);
const USUAL_DELAY: Duration = Duration::from_millis(200);

/// One of each action, with the value to suggest when none was given. A rule can name only these.
const ACTIONS: &[Action] = &[
    Action::Drop,
    Action::Fail(Errno(libc::ENOMEM)),
    Action::Completion(WcStatus::RetryExcErr),
    Action::Duplicate,
    Action::Delay(USUAL_DELAY),
    Action::Burst(8),
    Action::Reject(28),
    Action::Kill,
    Action::RemoveDevice,
    Action::AddrChange,
    Action::Unreachable,
    Action::PortDown,
    Action::PortFlap(USUAL_DELAY),
    Action::Late(USUAL_DELAY),
    Action::Lose,
    Action::LateAck(USUAL_DELAY),
    Action::PortUp,
    Action::Cluster(Change::Partition {
        hosts: Hosts(None, None),
        is_one_way: false,
        rail: None,
        time: None,
    }),
    Action::Cluster(Change::Heal),
    Action::Cluster(Change::Shape { hosts: Hosts(None, None), shape: NO_HARM }),
    Action::Cluster(Change::HostPause { host: None, time: None }),
    Action::Cluster(Change::HostResume { host: None }),
    Action::Cluster(Change::HostKill { host: None }),
];
const NO_HARM: Shape =
    Shape { loss: Probability(0), delay: Duration::ZERO, reorder: Probability(0) };

/// Why text is not a rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; the nearest valid rule is '{}'", printable(&nearest.to_string()))]
pub struct RuleError {
    cause: String,
    pub nearest: Box<Rule>,
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let mut reader = Reader::default();
        let text = text.trim();
        let rule = reader.rule(match text.char_indices().nth(MAX_RULE_LEN) {
            Some((limit, _)) => &text[..limit],
            None => text,
        });
        if text.chars().nth(MAX_RULE_LEN).is_some() {
            reader.complaint = Some(format!("a rule has at most {MAX_RULE_LEN} characters"));
        }
        match reader.complaint {
            None => Ok(rule),
            Some(cause) => Err(RuleError { cause, nearest: Box::new(rule) }),
        }
    }
}

#[derive(Default)]
struct Reader {
    /// The first thing found wrong.
    complaint: Option<String>,
}

impl Reader {
    fn mend<T>(&mut self, complaint: String, replacement: T) -> T {
        self.complaint.get_or_insert(complaint);
        replacement
    }

    fn rule(&mut self, text: &str) -> Rule {
        let (text, process) = self.process(text);
        let (text, scope) = self.scope(text);
        let (text, occurrences) = match text.split_once('@') {
            Some((text, range)) => (text, self.occurrences(range.trim())),
            None => (text, Occurrences::EVERY),
        };
        let (action, point) = text.split_once(':').unwrap_or_else(|| {
            let halves = text.rsplit_once([' ', '=', ';', ',', '.']).unwrap_or((text, text));
            self.mend("a rule is written ACTION:POINT[@N]".into(), halves)
        });
        let (mut action, mut point) = (action.trim(), point.trim());
        let is_action = ACTIONS.iter().any(|known| known.name().eq_ignore_ascii_case(action));
        if !is_action && Point::named(action).is_some() && Point::named(point).is_none() {
            (action, point) =
                self.mend("the action comes before the point".into(), (point, action));
        }
        let action = self.action(action);
        let (action, point) = self.point(action, point);
        Rule { action, point, occurrences, scope, process }
    }

    fn process<'a>(&mut self, text: &'a str) -> (&'a str, Option<Selector>) {
        let Some(at) = find_word(text, "in") else { return (text, None) };
        let selector = Selector::parse(&text[at + 2..]).or_else(|| {
            self.mend(
                "a process is named PROGRAM[#K] [ARGUMENT...], with K from 1, parent or child"
                    .into(),
                None,
            )
        });
        (&text[..at], selector)
    }

    fn scope<'a>(&mut self, text: &'a str) -> (&'a str, Scope) {
        let starts =
            ["host", "on", "port", "after"].into_iter().filter_map(|word| find_word(text, word));
        let (text, parts) = text.split_at(starts.min().unwrap_or(text.len()));
        let (mut words, mut scope) = (parts.split_whitespace(), Scope::default());
        while let Some(word) = words.next() {
            match (&*word.to_ascii_lowercase(), words.next()) {
                ("host", Some(name)) if scope.host.is_none() => scope.host = self.host(name),
("on", Some(name)) if scope.device.is_none() => {
                    scope.device = Some(self.device(name).to_owned());
                }
                ("port", Some(number)) if scope.port.is_none() => {
                    scope.port = Some(self.number("a port", number, 1..=u16::MAX, 1));
                }
                ("after", Some(mark)) if scope.after.is_none() => scope.after = Some(mark.into()),
                _ => self.mend(
                    "'host NAME', 'on DEVICE', 'port N' and 'after MARK' each come at most once, after any @N"
                        .into(),
                    (),
                ),
            }
        }
        (text, scope)
    }

    fn device<'a>(&mut self, text: &'a str) -> &'a str {
        let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c);
        match text.split(is_foreign).next().filter(|name| name.starts_with(char::is_alphabetic)) {
            Some(name) if name == text => name,
            name => {
                self.mend(format!("{text:?} is not a device's name"), name.unwrap_or("softcm0"))
            }
        }
    }

    fn occurrences(&mut self, text: &str) -> Occurrences {
        let number = |text: &str| text.trim().parse::<u64>().ok().filter(|&n| n > 0);
        let range = match text.split_once('-') {
            None => number(text).map(|nth| (nth, nth)),
            Some((first, "")) => number(first).map(|first| (first, u64::MAX)),
            Some((first, last)) => number(first).zip(number(last)),
        };
        match range {
            Some((first, last)) if first <= last => Occurrences { first, last },
            _ => self.mend(
                format!("{text:?} is not an occurrence: write N, N-M or N-, counting from 1"),
                Occurrences::only(first_number(text).unwrap_or(1)),
            ),
        }
    }

    fn action(&mut self, text: &str) -> Action {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name.trim(), Some(value.trim())),
            None => (text, None),
        };
        let actions = ACTIONS.iter().map(|&action| (action.name(), action));
        let usual = self.word("an action", name, actions);
        if let Action::Cluster(change) = usual {
            return Action::Cluster(value.map_or(change, |values| self.change(change, values)));
        }
        let takes_value = usual.to_string().contains('=');
        let value = match (value, takes_value) {
            (None, false) => return usual,
            (Some(value), true) => value,
            (None, true) => return self.mend(format!("{name} needs a value"), usual),
            (Some(_), false) => return self.mend(format!("{name} takes no value"), usual),
        };
        match usual {
            Action::Delay(_) => Action::Delay(self.time("a delay", value)),
            Action::Late(_) => Action::Late(self.time("a delay", value)),
            Action::LateAck(_) => Action::LateAck(self.time("a delay", value)),
            Action::PortFlap(_) => Action::PortFlap(self.time("an outage", value)),
            Action::Burst(usual) => Action::Burst(self.number("a burst", value, 2..=1024, usual)),
            Action::Reject(usual) => {
                Action::Reject(self.number("a reason", value, 1..=u16::MAX, usual))
            }
            Action::Fail(_) => Action::Fail(self.errno(value)),
            Action::Completion(_) => Action::Completion(self.word(
                "a completion error",
                value,
                COMPLETION_ERRORS.iter().copied(),
            )),
            Action::Drop | Action::Duplicate | Action::Lose | Action::Kill | Action::PortDown => {
                usual
            }
            Action::RemoveDevice | Action::AddrChange | Action::Unreachable => usual,
            Action::PortUp | Action::Cluster(_) => usual,
        }
    }

    fn errno(&mut self, text: &str) -> Errno {
        let number = text.trim_start_matches('-').parse().map(Errno);
        match Errno::NAMED.iter().find(|(_, errno)| number.as_ref() == Ok(errno)) {
            Some(&(_, errno)) => self.mend("an error is given by its name".into(), errno),
            None => self.word("an error name", text, Errno::NAMED.iter().copied()),
        }
    }

    fn number<T>(
        &mut self,
        what: &str,
        text: &str,
        range: std::ops::RangeInclusive<T>,
        usual: T,
    ) -> T
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        text.parse().ok().filter(|number| range.contains(number)).unwrap_or_else(|| {
            let (low, high) = (range.start(), range.end());
            self.mend(format!("{what} is a number from {low} to {high}, not {text:?}"), usual)
        })
    }

    fn time(&mut self, what: &str, text: &str) -> Duration {
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let micros_each = match &*unit.to_lowercase() {
            "us" | "µs" => 1.0,
            "ms" => 1e3,
            "s" => 1e6,
            other => self.mend(
                format!("{what}'s unit is us, ms or s, and {text:?} has none of them"),
                if other.starts_with('s') { 1e6 } else { 1e3 },
            ),
        };
        let micros = amount.trim().parse::<f64>().map(|amount| (amount * micros_each).round());
        match micros {
            Ok(micros) if (1.0..=MAX_DELAY.as_micros() as f64).contains(&micros) => {
                Duration::from_micros(micros as u64)
            }
            _ => self.mend(format!("{what} lies between 1us and 3600s, not {text:?}"), USUAL_DELAY),
        }
    }

    fn point(&mut self, action: Action, text: &str) -> (Action, Point) {
        let fitting = || {
            let points = Point::all().filter(move |&point| action.fits(point).is_ok());
            points.map(|point| (point.name(), point))
        };
        let Some(point) = Point::named(text) else {
            return (action, self.word("a point", text, fitting()));
        };
        let Err(places) = action.fits(point) else { return (action, point) };
        // Keep the action if the point looks like a typo, as in drop:REJECTED for drop:REJ.
        let neighbour = nearest(text, fitting());
        let mended = match ACTIONS.iter().find(|other| other.fits(point).is_ok()) {
            Some(&other) if likeness(text, neighbour.name()) < 0.8 => (other, point),
            _ => (action, neighbour),
        };
        self.mend(format!("{action} applies to {places}, not to {point}"), mended)
    }

    fn word<'a, T: Copy>(
        &mut self,
        what: &str,
        text: &str,
        known: impl Iterator<Item = (&'a str, T)>,
    ) -> T {
        let known: Vec<_> = known.collect();
        match known.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some(&(_, value)) => value,
            None => self.mend(format!("{text:?} is not {what}"), nearest(text, known.into_iter())),
        }
    }
}

/// Reads a time outside a rule.
pub(super) fn time(what: &str, text: &str) -> Result<Duration, String> {
    let mut reader = Reader::default();
    let time = reader.time(what, text);
    reader.complaint.map_or(Ok(time), Err)
}

/// Where `word` first stands by itself after a blank, in any letter case.
fn find_word(text: &str, word: &str) -> Option<usize> {
    let starts_word = |at: usize| text[..at].ends_with(char::is_whitespace);
    let ends_word = |at: usize| text[at..].chars().next().is_none_or(char::is_whitespace);
    let folded = text.to_ascii_lowercase();
    let mut places = folded.match_indices(word).map(|(at, _)| at);
    places.find(|&at| starts_word(at) && ends_word(at + word.len()))
}

fn first_number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit()).find_map(|part| part.parse().ok().filter(|&n| n > 0))
}

/// The candidate that is most similar, or the first of several that are equally so.
fn nearest<'a, T>(text: &str, known: impl Iterator<Item = (&'a str, T)>) -> T {
    known
        .map(|(name, value)| (likeness(text, name), value))
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .expect("every list of names has an entry")
        .1
}

/// From 0 to 1, overlooking case, the kind of dash and the headers' prefixes.
fn likeness(typed: &str, name: &str) -> f64 {
    let fold = |word: &str| word.to_lowercase().replace('-', "_");
    let bare = |word: &str| {
        let prefixes = ["rdma_cm_event_", "ibv_wc_", "ibv_wr_rdma_", "ibv_wr_", "rdma_", "ibv_"];
        prefixes.iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word).to_owned()
    };
    let score = |a: &str, b: &str| {
        let edits = strsim::normalized_damerau_levenshtein(a, b);
        // Abbreviations, such as dup, are many edits away.
        let abbreviates = a.len() >= 3 && (a.starts_with(b) || b.starts_with(a));
        if abbreviates { 0.8 + edits / 5.0 } else { edits }
    };
    let (typed, name) = (fold(typed), fold(name));
    score(&typed, &name).max(0.99 * score(&bare(&typed), &bare(&name)))
}
