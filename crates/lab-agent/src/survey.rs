//! Tells a sweep which points its clean run has reached.

use crate::Lab;
use softcm_lab::fault::{OCCURRENCES_TRIED, Point};
use softcm_lab::trace::Entry;
use softcm_wire::cm::{Kind, Mad};
use std::collections::HashMap;

/// The occurrences of each point that have been reported.
#[derive(Default)]
pub(crate) struct Survey(HashMap<Point, Vec<Option<Transmission>>>);

/// What a message has in common with its retransmissions.
#[derive(Clone, Copy, PartialEq)]
struct Transmission {
    leaving: bool,
    ends: [Option<u32>; 2],
    transaction: u64,
}

impl Lab {
    /// In a thread of the program that holds no lock.
    pub(crate) fn survey(&self, point: Point) {
        if self.is_worth_reporting(point, None) {
            self.record_call(reached(point, false));
        }
    }

    /// Leaves out what depends on timing, so that a sweep plans the same faults each time.
    pub(crate) fn survey_message(&self, mad: &Mad, leaving: bool) {
        let mut ends = [mad.message.sender(), mad.message.receiver()].map(|id| id.map(|id| id.0));
        ends.sort_unstable();
        let report = |kind, leaving, transaction| {
            let transmission = Transmission { leaving, ends, transaction };
            if self.is_worth_reporting(Point::Message(kind), Some(transmission)) {
                self.record(reached(Point::Message(kind), leaving));
            }
        };
        match mad.message.kind() {
            // It answers a retransmission.
            Kind::Mra => {}
            // Which side hangs up first is often a race, so each is taken to receive both. A rule
            // that names the sender meets its message as that leaves.
            Kind::Dreq | Kind::Drep => {
                report(Kind::Dreq, false, 0);
                report(Kind::Drep, false, 0);
            }
            kind @ (Kind::SidrReq | Kind::SidrRep) => report(kind, leaving, mad.transaction_id),
            kind => report(kind, leaving, 0),
        }
    }

    fn is_worth_reporting(&self, point: Point, message: Option<Transmission>) -> bool {
        if !self.session.is_surveying() {
            return false;
        }
        let mut survey = self.survey.lock();
        let reported = survey.0.entry(point).or_default();
        let is_repeated = message.is_some() && reported.contains(&message);
        let is_wanted = !is_repeated && (reported.len() as u64) < OCCURRENCES_TRIED;
        reported.extend(is_wanted.then_some(message));
        is_wanted
    }
}

fn reached(point: Point, leaving: bool) -> Entry {
    Entry::Reached { point: point.name().to_owned(), leaving, site: Vec::new() }
}
