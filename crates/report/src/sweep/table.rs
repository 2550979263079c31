//! A sweep's results as text for a terminal.

use softcm_lab::text::{counted, printable};

use super::{Case, Verdict};

/// Like outcomes together, the worst last, and then the count of each verdict.
pub fn table(cases: &[Case]) -> String {
    const OTHERS_NAMED: usize = 3;
    let mut groups: Vec<Vec<&Case>> = Vec::new();
    for case in cases {
        match groups.iter_mut().find(|group| group[0].outcome.is_like(&case.outcome)) {
            Some(group) => group.push(case),
            None => groups.push(vec![case]),
        }
    }
    groups.sort_by_key(|group| group[0].outcome.verdict);

    let mut text = String::new();
    for group in &groups {
        let (Case { outcome, rerun, trace, .. }, others) = (group[0], &group[1..]);
        let (runs, headline) = (counted(group.len(), "run"), printable(&outcome.headline));
        text += &format!("{}: {headline} ({runs})\n{}", outcome.verdict, outcome.details);
        text += &format!("  Run:   {rerun}\n  Trace: {}\n", printable(trace));
        if outcome.verdict.is_bad() {
            for other in others.iter().take(OTHERS_NAMED) {
                text += &format!("  Also:  {}\n", printable(&other.name));
            }
            if others.len() > OTHERS_NAMED {
                text += &format!("         and {} more\n", others.len() - OTHERS_NAMED);
            }
        }
        text.push('\n');
    }
    for &verdict in Verdict::ALL {
        let count = cases.iter().filter(|case| case.outcome.verdict == verdict).count();
        text += &format!("{verdict:<15}{count:>5}\n");
    }
    text
}
