//! A sweep's results as text for a terminal.

use std::collections::{BTreeMap, HashSet};

use softcm_lab::text::{counted, printable};

use super::outcome::groups;
use super::{Case, Planned, Verdict};

/// Like outcomes together, the worst last, and then the count of each verdict. With
/// `shows_entries`, each new bug has the line that would make it a known one.
pub fn table(cases: &[Case], shows_entries: bool) -> String {
    const OTHERS_NAMED: usize = 3;
    let mut text = String::new();
    for group in groups(cases) {
        let (Case { outcome, rerun, trace, .. }, others) = (group[0], &group[1..]);
        let (runs, headline) = (counted(group.len(), "run"), printable(&outcome.headline));
        let details = if outcome.verdict.is_bad() { &outcome.details } else { "" };
        text += &format!("{}: {headline} ({runs})\n{details}", outcome.verdict);
        text += &format!("  Run:   {rerun}\n  Trace: {}\n", printable(trace));
        if outcome.verdict.is_bad() {
            for sighting in outcome.sightings.iter().filter(|_| shows_entries) {
                text += &format!("  Entry: {}\n", sighting.signature());
            }
            for other in others.iter().take(OTHERS_NAMED) {
                text += &format!("  Also:  {}\n", printable(&other.name()));
            }
            if others.len() > OTHERS_NAMED {
                text += &format!("         and {} more\n", others.len() - OTHERS_NAMED);
            }
        }
        text.push('\n');
    }
    for &verdict in Verdict::ALL {
        let count = cases.iter().filter(|case| case.outcome.verdict == verdict).count();
        if count > 0 || !verdict.is_optional() {
            text += &format!("{verdict:<15}{count:>5}\n");
        }
    }
    text
}

/// How much of the `chosen` faults a sweep has tried, when its budget has `left` some.
pub fn coverage(chosen: &[Planned], left: &[Planned]) -> String {
    let numbers: HashSet<usize> = left.iter().map(|planned| planned.number).collect();
    let is_tried = |planned: &&Planned| !numbers.contains(&planned.number);
    let share = |key: fn(&Planned) -> String| {
        let all: HashSet<_> = chosen.iter().map(key).collect();
        let tried: HashSet<_> = chosen.iter().filter(is_tried).map(key).collect();
        format!("{} of {}", tried.len(), all.len())
    };
    let mut by_action: BTreeMap<&str, usize> = BTreeMap::new();
    left.iter().for_each(|planned| *by_action.entry(planned.rule.action.name()).or_default() += 1);
    let by_action: Vec<_> =
        by_action.iter().map(|(name, count)| format!("{count} {name}")).collect();
    format!(
        "The budget covered {} faults, {} call sites and {} kinds of fault.\nLeft: {}.\n",
        share(|planned| planned.number.to_string()),
        share(|planned| planned.site.clone()),
        share(|Planned { rule, .. }| format!("{}:{}", rule.action.name(), rule.point)),
        by_action.join(", ")
    )
}
