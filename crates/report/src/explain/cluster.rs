//! What has been done to a cluster, as a reason why a peer did not answer.

use std::time::Duration;

use softcm_lab::cluster::{Change, HostName, Hosts, Place, Plan, Shape};
use softcm_lab::trace::{Entry, Micros, Record};

use super::Story;
use super::history::Qp;

const FIX: &str =
    "nothing, if the program fails over or connects again. The failure was asked for.";
/// How many failures are remembered that are over.
const ENDED_KEPT: usize = 1024;

#[derive(Debug)]
struct Failure {
    change: Change,
    began: Micros,
    ended: Option<Micros>,
}

#[derive(Debug, Default)]
pub(super) struct Cluster {
    plan: Option<Plan>,
    started: Micros,
    now: Micros,
    failures: Vec<Failure>,
}

impl Cluster {
    pub(super) fn apply(&mut self, record: &Record) {
        self.now = record.time;
        match record.entry {
            Entry::Cluster(ref plan) => {
                (self.plan, self.started) = (Some(plan.clone()), record.time)
            }
            Entry::ClusterChanged { change, is_over } => self.change(change, is_over),
            _ => {}
        }
    }

    fn change(&mut self, change: Change, is_over: bool) {
        use Change::*;
        let ends = |earlier: Change| match (change, earlier) {
            _ if is_over => earlier == change,
            (Heal, Partition { .. } | Shape { .. }) => true,
            (Shape { hosts: Hosts(a, b), .. }, Shape { hosts, .. }) => {
                [Hosts(a, b), Hosts(b, a)].contains(&hosts)
            }
            (HostResume { host }, HostPause { host: was, .. } | HostKill { host: was }) => {
                host == was
            }
            _ => false,
        };
        for failure in self.failures.iter_mut().filter(|failure| ends(failure.change)) {
            failure.ended.get_or_insert(self.now);
        }
        if !is_over && !matches!(change, Heal | HostResume { .. }) {
            self.failures.push(Failure { change, began: self.now, ended: None });
        }
        let old = self.failures.len().saturating_sub(ENDED_KEPT);
        self.failures.extract_if(..old, |failure| failure.ended.is_some()).for_each(drop);
    }

    /// `None` outside a cluster.
    pub(super) fn peer_host(&self, qp: &Qp) -> Option<HostName> {
        let place = qp.settings.gids.and_then(|(_, peer)| Place::of(peer));
        place.and_then(|place| self.plan.as_ref()?.name_of(place.host)).or(qp.made.process.host)
    }

    /// The failures on a QP's path, latest first, that lasted into the time of its retries.
    fn on_path<'a>(
        &'a self,
        qp: &'a Qp,
    ) -> impl Iterator<Item = (&'a Failure, HostName, HostName)> {
        let hosts = qp.made.process.host.zip(self.peer_host(qp)).filter(|(own, peer)| own != peer);
        let try_time = Duration::from_nanos(4096 << qp.settings.timeout.min(31)).as_micros() as u64;
        let first_try = self.now.saturating_sub(try_time * (u64::from(qp.settings.retry_cnt) + 1));
        self.failures.iter().rev().filter_map(move |failure| {
            let (own, peer) = hosts?;
            let lasted = match failure.change {
                // The peer's QP is gone even if its host has come back.
                Change::HostKill { .. } => failure.began > qp.made.time || failure.ended.is_none(),
                _ => failure.ended.is_none_or(|ended| ended > first_try.max(qp.made.time)),
            };
            (lasted && failure.change.concerns(own, peer)).then_some((failure, own, peer))
        })
    }

    /// A failure that let no packet through.
    pub(super) fn obstacle(&self, qp: &Qp) -> Option<Story> {
        let ends = qp.settings.gids.into_iter().flat_map(<[_; 2]>::from);
        let rails: Vec<_> = ends.filter_map(Place::of).map(|place| place.rail).collect();
        let stories = self.on_path(qp).filter_map(|(failure, own, peer)| {
            let (verb, time) = self.when(failure);
            let cause = match failure.change {
                Change::Partition { rail: Some(rail), .. } if !rails.contains(&rail) => {
                    return None;
                }
                // The head is never parted from a host.
                Change::Partition { .. } if [own, peer].contains(&HostName::HEAD) => return None,
                Change::Partition { hosts: Hosts(first, _), is_one_way, rail, .. } => {
                    let rail = rail.map(|rail| format!(" on rail {rail}")).unwrap_or_default();
                    let way = first
                        .filter(|_| is_one_way)
                        .map(|it| format!(", so that what {it} sends is lost"));
                    format!(
                        "{peer} {verb} parted from {own}{rail} {time}{}",
                        way.unwrap_or_default()
                    )
                }
                Change::HostPause { host, .. } => format!("{} {verb} paused {time}", host?),
                Change::HostKill { host } => format!("{} {verb} without power {time}", host?),
                _ => return None,
            };
            Some((failure.ended.is_some(), Story::new(format!("host {cause}"), FIX)))
        });
        stories.min_by_key(|(is_over, _)| *is_over).map(|(_, story)| story)
    }

    /// A shape that may have been too much for the QP's retries.
    pub(super) fn harm(&self, qp: &Qp) -> Option<Story> {
        self.on_path(qp).find_map(|(failure, own, peer)| match failure.change {
            Change::Shape { shape, .. } if shape != Shape::default() => {
                let ((verb, time), change) = (self.when(failure), failure.change);
                Some(Story::new(
                    format!("the path from {own} to {peer} {verb} harmed by '{change}' {time}"),
                    FIX,
                ))
            }
            _ => None,
        })
    }

    /// The verb and the words of time for a failure.
    fn when(&self, failure: &Failure) -> (&'static str, String) {
        let seconds = |time: Micros| time.saturating_sub(self.started) as f64 / 1e6;
        match (seconds(failure.began), failure.ended.map(seconds)) {
            (began, None) => ("has been", format!("since {began:.3} s into the run")),
            (began, Some(ended)) => {
                ("was", format!("from {began:.3} s to {ended:.3} s into the run"))
            }
        }
    }
}
