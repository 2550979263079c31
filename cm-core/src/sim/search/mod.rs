//! Trying a program's handlers against every schedule that has a few faults.
//!
//! Handlers are closures, so a state cannot be saved. Each schedule is run from the start instead,
//! and is named by the steps at which it departs from the usual order.

mod execution;
mod moves;
mod panics;

use std::fmt;
use std::time::Duration;

use self::execution::Execution;
use self::moves::Move;
use super::Simulator;

/// Something that a [`Search`] makes go wrong. Each use counts as one fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A message is lost.
    Lose,
    /// A message is lost together with all its retransmissions, so that its sender gives up.
    LoseEveryCopy,
    /// A message arrives, and arrives again at any later step.
    Duplicate,
    /// A message arrives at any later step, after other messages or timers.
    Delay,
    /// The next timer fires while messages are on their way, or ahead of another that is due with it.
    EarlyTimer,
    /// A node's device is [removed](super::Node::unplug).
    Unplug,
    /// A node's process is [killed](super::Node::kill_now). Only a search that asks for it has this.
    Kill,
}

/// Runs a scenario under every schedule with up to two faults, and finds the shortest that fails.
///
/// A *scenario* is a function that adds nodes to a new simulator, sets their handlers and starts the
/// work. It must not drive the simulator. It returns a check, which is called when nothing more can
/// happen. A schedule fails if a handler, a [timer](super::Node::after) or the check panics, or if it
/// does not end. The scenario is called once for each schedule, and must do the same each time.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
///
/// use softcm_cm_core::sim::{Search, Simulator};
/// use softcm_cm_core::{ConnParams, Event, Flow, PortSpace, QpType};
///
/// // This client forgets that a request may get no answer at all.
/// let scenario = |network: &Simulator| {
///     let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
///     let params = ConnParams { qp_num: client.new_qp_num(), ..ConnParams::default() };
///     let (timeout, (report, outcome)) = (Duration::from_secs(2), mpsc::channel());
///     let id = client.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
///     id.set_handler(move |id, event| {
///         match event {
///             Event::AddrResolved => id.resolve_route(timeout).unwrap(),
///             Event::RouteResolved => id.connect(&params).unwrap(),
///             Event::Rejected { .. } | Event::DeviceRemoval => report.send(()).unwrap(),
///             _ => {}
///         }
///         Flow::Continue
///     })
///     .unwrap();
///     id.resolve_addr(None, (server.address(), 7174), timeout).unwrap();
///     move || assert!(outcome.try_recv().is_ok(), "the client waits for ever")
/// };
///
/// let failure = Search::new().run(scenario).unwrap_err();
/// assert_eq!(failure.schedule(), "1:lose-every:REQ");
/// assert!(Search::new().replay(failure.schedule(), scenario).is_err());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    faults: Vec<Fault>,
    max_faults: usize,
    max_steps: usize,
    horizon: Duration,
}

impl Default for Search {
    fn default() -> Self {
        Self::new()
    }
}

/// The steps at which a schedule departs from the usual order, counted from 1, and what it does there.
type Plan = Vec<(usize, Move)>;

/// What the schedules with one number of faults have shown so far.
#[derive(Default)]
struct Round {
    schedules: u64,
    /// With its number of steps.
    shortest_failure: Option<(usize, Plan)>,
}

impl Search {
    /// Up to 2 faults of any kind but [`Fault::Kill`], up to 1,000 steps, and no limit on time.
    pub fn new() -> Self {
        use Fault::*;
        let faults = vec![Lose, LoseEveryCopy, Duplicate, Delay, EarlyTimer, Unplug];
        Self { faults, max_faults: 2, max_steps: 1000, horizon: Duration::MAX }
    }

    /// Adds a kind of fault.
    pub fn with(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Leaves a kind of fault out.
    pub fn without(mut self, fault: Fault) -> Self {
        self.faults.retain(|&own| own != fault);
        self
    }

    /// How many faults one schedule may have. Each one more multiplies the schedules by tens.
    pub fn max_faults(self, max_faults: usize) -> Self {
        Self { max_faults, ..self }
    }

    /// A schedule fails if it has not ended after this many messages, timers and faults.
    pub fn max_steps(self, max_steps: usize) -> Self {
        Self { max_steps, ..self }
    }

    /// Fires no timer that is due after this virtual time. It ends the schedules of a program that
    /// retries or polls for ever.
    pub fn horizon(self, horizon: Duration) -> Self {
        Self { horizon, ..self }
    }

    /// Gives the number of schedules, if all pass. Otherwise gives a failure with the fewest faults,
    /// and of those with the fewest steps.
    ///
    /// The first search installs a panic hook, so that the panics which it catches are not printed.
    /// Other panics reach the hook that was there before.
    ///
    /// # Panics
    /// If the scenario does not do the same each time.
    pub fn run<Check: FnOnce()>(
        &self,
        scenario: impl Fn(&Simulator) -> Check,
    ) -> Result<u64, Failure> {
        let mut schedules = 0;
        for faults in 0..=self.max_faults {
            let mut round = Round::default();
            self.extend(&mut Plan::new(), faults, &scenario, &mut round);
            if let Some((_, plan)) = round.shortest_failure {
                let words: Vec<_> =
                    plan.iter().map(|(step, made)| format!("{step}:{made}")).collect();
                let replayed = panics::quietly(|| self.replay(&words.join(" "), scenario));
                return Err(replayed.expect_err(NOT_REPEATABLE));
            }
            if round.schedules == 0 {
                break;
            }
            schedules += round.schedules;
        }
        Ok(schedules)
    }

    /// Runs `plan`, and then each plan that continues it with exactly `faults_left` more faults.
    fn extend<Check: FnOnce()>(
        &self,
        plan: &mut Plan,
        faults_left: usize,
        scenario: &impl Fn(&Simulator) -> Check,
        round: &mut Round,
    ) {
        let last_planned = plan.last().map_or(0, |&(step, _)| step);
        let (mut departures, mut followed) = (Plan::new(), 0);
        let mut execution = Execution::new(self, Simulator::new());
        let outcome = panics::quietly(|| {
            execution.run(scenario, |step, moves| match plan.get(followed) {
                Some(&(planned, wanted)) if planned == step => {
                    followed += usize::from(moves.contains(&wanted));
                    Ok(Some(wanted).filter(|wanted| moves.contains(wanted)))
                }
                _ => {
                    let is_new = step > last_planned;
                    departures.extend(moves.iter().filter(|_| is_new).map(|&other| (step, other)));
                    Ok(None)
                }
            })
        });
        let steps = execution.steps();
        panics::quietly(|| drop(execution));
        assert!(followed == plan.len(), "{NOT_REPEATABLE}");

        round.schedules += u64::from(faults_left == 0);
        let to_beat = |round: &Round| round.shortest_failure.as_ref().map_or(usize::MAX, |it| it.0);
        if outcome.is_err() && steps < to_beat(round) {
            round.shortest_failure = Some((steps, plan.clone()));
        }
        for (step, departure) in departures {
            let cost = usize::from(departure.fault().is_some());
            if cost <= faults_left && step < to_beat(round) {
                plan.push((step, departure));
                self.extend(plan, faults_left - cost, scenario, round);
                plan.pop();
            }
        }
    }

    /// Runs the scenario once, under a [schedule](Failure::schedule) that a search has printed. A
    /// panic is printed as usual, with its backtrace if that is asked for.
    ///
    /// # Errors
    /// If the schedule fails, and also if it does not fit the scenario as that now is.
    pub fn replay<Check: FnOnce()>(
        &self,
        schedule: &str,
        scenario: impl Fn(&Simulator) -> Check,
    ) -> Result<(), Failure> {
        let with_every_fault = Self { faults: moves::EVERY_FAULT.to_vec(), ..self.clone() };
        let mut words = schedule.split_whitespace().peekable();
        let misfit = |word: &str| format!("the schedule's {word:?} does not fit this scenario");
        let mut execution = Execution::new(&with_every_fault, Simulator::traced());
        let outcome = execution.run(&scenario, |step, moves| {
            let prefix = format!("{step}:");
            let Some(word) = words.next_if(|word| word.starts_with(&prefix)) else {
                return Ok(None);
            };
            let named = moves.iter().find(|own| own.to_string() == word[prefix.len()..]);
            named.map(|&own| Some(own)).ok_or_else(|| misfit(word))
        });
        let outcome = outcome.and_then(|()| words.next().map_or(Ok(()), |word| Err(misfit(word))));
        outcome.map_err(|reason| Failure {
            reason,
            schedule: schedule.to_owned(),
            story: execution.story(),
            trace: execution.trace(),
        })
    }
}

const NOT_REPEATABLE: &str = "the scenario did not do the same when it was run again: it must not \
    depend on real time, random numbers, a HashMap's order or state that outlives it";

/// A schedule that fails. It prints as the reason, each step with what followed, and the schedule.
#[derive(Clone)]
pub struct Failure {
    reason: String,
    schedule: String,
    story: String,
    trace: String,
}

impl Failure {
    /// The panic's message, or why else the schedule failed.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// For [`Search::replay`]. It has a word for each step that is not the usual one, and is empty
    /// if the scenario fails with no fault at all.
    pub fn schedule(&self) -> &str {
        &self.schedule
    }

    /// The text of a file for `softcm trace`.
    pub fn trace(&self) -> &str {
        &self.trace
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { reason, schedule, story, .. } = self;
        write!(f, "{reason}\n{story}To run it again: search.replay({schedule:?}, scenario)")
    }
}

/// The same as `Display`, so that `unwrap` prints the steps.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
