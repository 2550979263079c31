//! Ladders in plain text.

use softcm_lab::text::printable;
use softcm_lab::trace::{Entry, Finding, Likeness, Trace};

use super::ladder::{Diagram, Ladder, Rung};
use super::rows::Category;
use super::sides::Side;

const TIME: usize = 10;
/// The least room for the active side's text.
const MARGIN: usize = 24;
/// The least room between the two rails.
const SPAN: usize = 18;

/// The ladders, then the findings and notes in full. With `fields`, each message is decoded under its arrow.
pub fn terminal(trace: &Trace, fields: bool) -> String {
    let diagram = Diagram::of(trace);
    let mut lines = Vec::new();
    for ladder in &diagram.ladders {
        lines.push(printable(&ladder.title));
        match &ladder.heads {
            Some(heads) => connection(ladder, heads, fields, &mut lines),
            None => lines.extend(ladder.rungs.iter().map(|rung| {
                format!("{:>TIME$}  {}", rung.milliseconds(), printable(&rung.row.text))
            })),
        }
        lines.push(String::new());
    }
    lines.extend(trace.records.iter().filter_map(|record| match &record.entry {
        Entry::Note(note) => Some(format!("note: {note}\n")),
        _ => None,
    }));
    lines.extend(findings(trace));
    lines.extend(diagram.notes.iter().map(|note| printable(note)));
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// Each finding in full, unless it is like an earlier one, which then names its process.
fn findings(trace: &Trace) -> Vec<String> {
    let mut groups: Vec<(Likeness, &Finding, Vec<&str>)> = Vec::new();
    for record in &trace.records {
        let Entry::Finding(finding) = &record.entry else { continue };
        let likeness = finding.likeness();
        match groups.iter_mut().find(|(earlier, ..)| *earlier == likeness) {
            Some((.., others)) => others.push(&finding.process),
            None => groups.push((likeness, finding, Vec::new())),
        }
    }
    let text = |(_, finding, others): (_, &Finding, Vec<&str>)| match others.is_empty() {
        true => format!("{finding}\n"),
        false => format!("{finding}\n  Likewise in {}.\n", printable(&others.join(", "))),
    };
    groups.into_iter().map(text).collect()
}

fn connection(ladder: &Ladder, heads: &[String; 2], fields: bool, lines: &mut Vec<String>) {
    let is_message = |rung: &Rung| rung.row.category == Category::Message;
    let widest = |wanted: &dyn Fn(&Rung) -> bool| {
        let widths = ladder.rungs.iter().filter(|rung| wanted(rung));
        widths.map(|rung| printable(&rung.row.text).chars().count()).max().unwrap_or(0)
    };
    let [active, passive] = heads.each_ref().map(|head| printable(head));
    let margin = widest(&|rung| !is_message(rung) && rung.side == Side::Active);
    // Formatting refuses widths above 16 bits, and no terminal has room for a hundredth of that.
    let margin = margin.max(active.chars().count()).clamp(MARGIN, 60);
    let span = (widest(&is_message) + 8).max(SPAN);

    lines.push(format!("{:>TIME$}  {active:>margin$}  {:span$}  {passive}", "ms", ""));
    for rung in &ladder.rungs {
        let text = printable(&rung.row.text);
        let (left, middle, right) = match rung.side {
            _ if is_message(rung) => ("", arrow(rung, span), ""),
            Side::Active => (text.as_str(), String::new(), ""),
            Side::Passive => ("", String::new(), text.as_str()),
        };
        lines.push(format!(
            "{:>TIME$}  {left:>margin$} |{middle:span$}| {right}",
            rung.milliseconds()
        ));
        for (name, value) in rung.row.fields.iter().filter(|_| fields && is_message(rung)) {
            lines.push(format!("{:TIME$}  {:margin$} |  {name} = {value}", "", ""));
        }
    }
}

fn arrow(rung: &Rung, span: usize) -> String {
    let label = format!(" {} ", rung.row.text);
    let shaft = span - 2;
    match (rung.side, rung.row.lost) {
        (Side::Active, false) => format!("{label:-^shaft$}->"),
        (Side::Active, true) => format!("{label:-^shaft$}X "),
        (Side::Passive, false) => format!("<-{label:-^shaft$}"),
        (Side::Passive, true) => format!(" X{label:-^shaft$}"),
    }
}
