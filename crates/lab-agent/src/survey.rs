//! Tells a sweep which points its clean run has reached.

use crate::Lab;
use softcm_lab::fault::{OCCURRENCES_TRIED, Point};
use softcm_lab::trace::Entry;
use softcm_wire::cm::{CommId, Kind, Mad};
use std::collections::HashMap;

/// The occurrences of each point that have been reported.
#[derive(Default)]
pub(crate) struct Survey(HashMap<Point, Vec<Option<Transmission>>>);

/// What a message has in common with its retransmissions.
#[derive(Clone, Copy, PartialEq)]
struct Transmission {
    leaving: bool,
    ends: [Option<CommId>; 2],
    transaction: u64,
}

impl Lab {
    /// In a thread of the program that holds no lock.
    pub(crate) fn survey(&self, point: Point) {
        if self.is_worth_reporting(point, None) {
            self.record_call(reached(point, false));
        }
    }

    /// Retransmissions, and the MRAs that answer them, depend on the machine's load. They are left
    /// out, so that a sweep plans the same faults each time.
    pub(crate) fn survey_message(&self, mad: &Mad, leaving: bool) {
        let (kind, ends) = (mad.message.kind(), [mad.message.sender(), mad.message.receiver()]);
        let is_lookup = matches!(kind, Kind::SidrReq | Kind::SidrRep);
        let transaction = if is_lookup { mad.transaction_id } else { 0 };
        let transmission = Some(Transmission { leaving, ends, transaction });
        if kind != Kind::Mra && self.is_worth_reporting(Point::Message(kind), transmission) {
            self.record(reached(Point::Message(kind), leaving));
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
