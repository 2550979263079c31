//! The rules that apply to this process. The run can gain more at any time.

use crate::Lab;
use crate::places::Subject;
use crate::session::Member;
use rustix::io::{Errno, Result};
use softcm_lab::fault::{Firing, Origin, Point, Rule, Schedule};
use softcm_os::{command, guest};
use softcm_sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Default)]
pub(crate) struct Rules {
    schedule: Mutex<Schedule<'static>>,
    /// The [epoch](crate::Session::rule_epoch) that the schedule has reached.
    epoch: AtomicUsize,
    has_posting_point: AtomicBool,
}

/// Reads PF_FORKNOEXEC, in the seventh field after the process's name.
pub(crate) fn origin() -> Origin {
    const FORKED_WITHOUT_EXEC: u32 = 0x40;
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let flags = || stat.rsplit_once(") ")?.1.split(' ').nth(6)?.parse::<u32>().ok();
    if flags().unwrap_or(0) & FORKED_WITHOUT_EXEC == 0 { Origin::Parent } else { Origin::Child }
}

impl Lab {
    /// Takes in the rules that have been added since the last call.
    #[inline]
    pub(crate) fn follow_rules(&'static self) -> Result<()> {
        let is_current = self.rules.epoch.load(Acquire) == self.session.rule_epoch();
        if is_current { Ok(()) } else { guest::uncancellable(|| self.take_new_rules()) }
    }

    #[cold]
    fn take_new_rules(&'static self) -> Result<()> {
        let mut schedule = self.rules.schedule.lock();
        for position in self.rules.epoch.load(Relaxed)..self.session.rule_epoch() {
            let rule = self.session.rule(position).ok_or(Errno::PROTO)?;
            if matches!(rule.point, Point::Message(_)) {
                self.start_holding_messages()?;
            }
            let (rule, counters) =
                (&*Box::leak(Box::new(rule)), &self.session.counters()[position]);
            let is_here = rule.scope.host.is_none_or(|host| Some(host) == self.host_name());
            if is_here && schedule.add(position, rule, counters, (command::line(), self.origin)) {
                self.session.enrol(Member::Process(self.host_number(), self.process), position);
                self.session.enrol(Member::Host(self.host_number()), position);
                self.rules.has_posting_point.fetch_or(rule.point.is_posting(), Relaxed);
            }
            self.rules.epoch.store(position + 1, Release);
        }
        Ok(())
    }

    pub(crate) fn has_posting_rule(&'static self) -> bool {
        // What fails is tried again at the next point.
        let _ = self.follow_rules();
        self.rules.has_posting_point.load(Relaxed)
    }

    /// As [`Schedule::reach`], for the rules whose scope takes in `subject`.
    pub(crate) fn reach(
        &'static self,
        point: Point,
        subject: Subject<'_>,
        counts: impl Fn(usize, &Rule) -> bool,
    ) -> Vec<Firing<'static>> {
        let _ = self.follow_rules();
        self.rules.schedule.lock().reach(point, |position, rule| {
            counts(position, rule) && self.is_within(subject, &rule.scope)
        })
    }
}
