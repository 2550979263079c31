//! What a rule says, and which actions make sense at which points.

use std::fmt;
use std::time::Duration;

use softcm_abi::WcStatus;
use softcm_wire::cm::Kind;

use super::{Selector, Time};
use crate::cluster::{Change, HostName, Plan};
use crate::names::{COMPLETION_ERRORS, Call, Step, Work};
use softcm_abi::{Errno, EventKind};

/// One fault: do `action` at some occurrences of `point`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub action: Action,
    pub point: Point,
    pub occurrences: Occurrences,
    pub scope: Scope,
    /// Without one, occurrences are counted over every process.
    pub process: Option<Selector>,
}

/// Which occurrences of its point a rule counts. By default, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// Those in the processes of this host.
    pub host: Option<HostName>,
    /// Those on this device.
    pub device: Option<String>,
    /// Those of a connection that has this port at either end.
    pub port: Option<u16>,
    /// Those that follow this mark.
    pub after: Option<String>,
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Drop,
    Duplicate,
    Delay(Duration),
    /// Holds messages until this many have gathered.
    Burst(u32),
    /// With this REJ reason, or SIDR status.
    Reject(u16),
    Fail(Errno),
    Completion(WcStatus),
    /// The device starts a request this much later, and the caller goes on meanwhile.
    Late(Duration),
    /// A request never arrives.
    Lose,
    /// A request's acknowledgement is late.
    LateAck(Duration),
    Kill,
    RemoveDevice,
    AddrChange,
    /// The neighbour's hardware address changes.
    Unreachable,
    PortDown,
    /// The port is down for this long.
    PortFlap(Duration),
    PortUp,
    Cluster(Change),
}

/// Where in a process a fault can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Point {
    /// A message arrives, or leaves for a process to which the rule does not apply.
    Message(Kind),
    /// The program is about to be handed an event.
    Event(EventKind),
    /// A call is about to take effect.
    Call(Call),
    Step(Step),
    /// A work request is being posted.
    Work(Work),
}

/// A range of occurrences, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrences {
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl Occurrences {
    pub const EVERY: Self = Self { first: 1, last: u64::MAX };

    pub const fn only(nth: u64) -> Self {
        Self { first: nth, last: nth }
    }

    pub(crate) fn contains(self, nth: u64) -> bool {
        (self.first..=self.last).contains(&nth)
    }
}

impl Rule {
    /// The error says why the rule makes no sense in a run with this cluster, or with none.
    pub fn check(&self, cluster: Option<&Plan>) -> Result<(), String> {
        let change = if let Action::Cluster(change) = self.action { Some(change) } else { None };
        match cluster {
            None if change.is_some() || self.scope.host.is_some() => Err("it needs --hosts".into()),
            None => Ok(()),
            Some(plan) => {
                self.scope.host.map(|host| plan.number_of(host)).transpose()?;
                change.map_or(Ok(()), |it| {
                    self.scope.host.map_or(it, |own| it.fired_on(own)).check(plan)
                })
            }
        }
    }

    /// Whether this rule fires wherever `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let (own, others) = (self.occurrences, other.occurrences);
        (self.action, self.point) == (other.action, other.point)
            && own.contains(others.first)
            && own.contains(others.last)
            && (self.scope == Scope::default() || self.scope == other.scope)
            && (self.process.is_none() || self.process == other.process)
    }
}

impl Point {
    /// Every point that a rule may name.
    pub fn all() -> impl Iterator<Item = Self> {
        let events = EventKind::ALL.iter().take_while(|&&event| event <= EventKind::TimewaitExit);
        let calls = Call::ALL.iter().filter(|call| {
            !call.fetches() && !matches!(call, Call::LeaveMulticast | Call::DestroyEventChannel)
        });
        (Kind::ALL.iter().copied().map(Self::Message))
            .chain(events.copied().map(Self::Event))
            .chain(Step::ALL.iter().copied().map(Self::Step))
            .chain(calls.copied().map(Self::Call))
            .chain(Work::ALL.iter().copied().map(Self::Work))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Message(kind) => kind.name(),
            Self::Event(event) => event.name(),
            Self::Call(call) => call.name(),
            Self::Step(step) => step.name(),
            Self::Work(work) => work.name(),
        }
    }

    /// Whether it lies on the data path.
    pub fn is_posting(self) -> bool {
        use Call::*;
        matches!(self, Self::Work(_) | Self::Call(PostSend | PostRecv | PostSrqRecv | ReqNotifyCq))
    }

    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|point| point.name().eq_ignore_ascii_case(name))
    }
}

impl Action {
    /// The word before any `=`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Drop => "drop",
            Self::Duplicate => "duplicate",
            Self::Delay(_) => "delay",
            Self::Burst(_) => "burst",
            Self::Reject(_) => "reject",
            Self::Fail(_) => "fail",
            Self::Completion(_) => "wc",
            Self::Late(_) => "late",
            Self::Lose => "lose",
            Self::LateAck(_) => "late-ack",
            Self::Kill => "kill",
            Self::RemoveDevice => "remove-device",
            Self::AddrChange => "addr-change",
            Self::Unreachable => "unreachable",
            Self::PortDown => "port-down",
            Self::PortFlap(_) => "port-flap",
            Self::PortUp => "port-up",
            Self::Cluster(change) => change.name(),
        }
    }

    /// Whether only softcm's own device can do it, and not one of the machine's.
    pub fn needs_own_device(self) -> bool {
        use Action::*;
        matches!(
            self,
            Completion(_) | Late(_) | Lose | LateAck(_) | PortDown | PortFlap(_) | PortUp
        )
    }

    /// Whether this can happen at `point` on Linux. If not, the error says where it can.
    pub(crate) fn fits(self, point: Point) -> Result<(), &'static str> {
        let is_message = matches!(point, Point::Message(_));
        let is_request = matches!(point, Point::Work(work) if work != Work::Recv);
        let requests = (is_request, "send, write, read and atomic");
        let (fits, places) = match self {
            Self::Kill | Self::RemoveDevice | Self::AddrChange | Self::Unreachable => return Ok(()),
            Self::Delay(_) | Self::PortDown | Self::PortFlap(_) => return Ok(()),
            Self::PortUp | Self::Cluster(_) => return Ok(()),
            Self::Drop => (
                is_message || point == Point::Event(EventKind::TimewaitExit),
                "messages and TIMEWAIT_EXIT",
            ),
            Self::Duplicate | Self::Burst(_) => (is_message, "messages"),
            Self::Reject(reason) => match point {
                Point::Message(Kind::SidrReq) => (reason <= 255, "SIDR_REQ only up to 255"),
                _ => (
                    matches!(point, Point::Message(Kind::Req | Kind::Rep)),
                    "REQ, REP and SIDR_REQ",
                ),
            },
            Self::Fail(_) if matches!(point, Point::Call(call) if call.releases()) => {
                (false, "calls that destroy nothing")
            }
            Self::Fail(_) => (
                matches!(point, Point::Call(_) | Point::Step(_)),
                "calls, resolve-addr and resolve-route",
            ),
            Self::Late(_) | Self::Lose | Self::LateAck(_) => requests,
            Self::Completion(status) if is_requesters(status) => requests,
            Self::Completion(_) => {
                (matches!(point, Point::Work(_)), "send, write, read, atomic and recv")
            }
        };
        if fits { Ok(()) } else { Err(places) }
    }
}

/// Whether only the side that asked can see this error.
fn is_requesters(status: WcStatus) -> bool {
    use WcStatus::*;
    matches!(
        status,
        RetryExcErr
            | RnrRetryExcErr
            | RemAccessErr
            | RemInvReqErr
            | RemOpErr
            | BadRespErr
            | RespTimeoutErr
    )
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Cluster(change) = self {
            return change.fmt(f);
        }
        f.write_str(self.name())?;
        match *self {
            Self::Delay(time) | Self::PortFlap(time) | Self::Late(time) | Self::LateAck(time) => {
                write!(f, "={}", Time(time))
            }
            Self::Burst(count) => write!(f, "={count}"),
            Self::Reject(reason) => write!(f, "={reason}"),
            Self::Fail(errno) => write!(f, "={}", errno.name()),
            Self::Completion(status) => {
                let known = COMPLETION_ERRORS.iter().find(|(_, known)| *known == status);
                write!(f, "={}", known.map_or("?", |(name, _)| name))
            }
            Self::Drop | Self::Duplicate | Self::Lose | Self::Kill => Ok(()),
            Self::PortUp | Self::Cluster(_) => Ok(()),
            Self::RemoveDevice | Self::AddrChange | Self::Unreachable | Self::PortDown => Ok(()),
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}{}", self.action, self.point, self.occurrences, self.scope)?;
        self.process.iter().try_for_each(|process| write!(f, " in {process}"))
    }
}

/// With its `@`.
impl fmt::Display for Occurrences {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::EVERY => Ok(()),
            Self { first, last: u64::MAX } => write!(f, "@{first}-"),
            Self { first, last } if first == last => write!(f, "@{first}"),
            Self { first, last } => write!(f, "@{first}-{last}"),
        }
    }
}

/// Each part starts with a space.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.iter().try_for_each(|host| write!(f, " host {host}"))?;
        self.device.iter().try_for_each(|device| write!(f, " on {device}"))?;
        self.port.iter().try_for_each(|port| write!(f, " port {port}"))?;
        self.after.iter().try_for_each(|mark| write!(f, " after {mark}"))
    }
}
