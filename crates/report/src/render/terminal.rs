//! Ladders in plain text.

use std::io::{self, Write};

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

pub fn terminal(trace: &Trace, fields: bool) -> String {
    let text = super::in_memory(|text| Diagram::of(trace).write_text(text, fields));
    String::from_utf8(text).expect("only text was written")
}

impl Diagram {
    /// The ladders, then the findings and notes in full. With `fields`, each message is decoded under its arrow.
    pub fn write_text(&self, mut output: impl Write, fields: bool) -> io::Result<()> {
        let mut put = |line: String| writeln!(output, "{}", line.trim_end());
        for ladder in &self.ladders {
            put(printable(&ladder.title))?;
            match &ladder.heads {
                Some(heads) => connection(self, ladder, heads, fields, &mut put)?,
                None => self.rungs(ladder).try_for_each(|rung| {
                    put(format!("{:>TIME$}  {}", rung.milliseconds(), printable(&rung.row.text)))
                })?,
            }
            put(String::new())?;
        }
        let explanations = self.steps.rare().filter_map(|entry| match entry {
            Entry::Note(note) => Some(format!("note: {note}")),
            _ => None,
        });
        let closing = self.notes.iter().map(|note| printable(note));
        explanations.chain(findings(self)).chain(closing).try_for_each(put)
    }
}

/// Each finding in full, unless it is like an earlier one, which then names its process.
fn findings(diagram: &Diagram) -> Vec<String> {
    let mut groups: Vec<(Likeness, &Finding, Vec<&str>)> = Vec::new();
    for entry in diagram.steps.rare() {
        let Entry::Finding(finding) = entry else { continue };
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

fn connection(
    diagram: &Diagram,
    ladder: &Ladder,
    heads: &[String; 2],
    fields: bool,
    mut put: impl FnMut(String) -> io::Result<()>,
) -> io::Result<()> {
    let is_message = |rung: &Rung| rung.row.category == Category::Message;
    let widest = |wanted: &dyn Fn(&Rung) -> bool| {
        let widths = diagram.rungs(ladder).filter(|rung| wanted(rung));
        widths.map(|rung| printable(&rung.row.text).chars().count()).max().unwrap_or(0)
    };
    let [active, passive] = heads.each_ref().map(|head| printable(head));
    let margin = widest(&|rung| !is_message(rung) && rung.side == Side::Active);
    // Formatting refuses widths above 16 bits, and no terminal has room for a hundredth of that.
    let margin = margin.max(active.chars().count()).clamp(MARGIN, 60);
    let span = (widest(&is_message) + 8).max(SPAN);

    put(format!("{:>TIME$}  {active:>margin$}  {:span$}  {passive}", "ms", ""))?;
    for rung in diagram.rungs(ladder) {
        let rung = &rung;
        let text = printable(&rung.row.text);
        let (left, middle, right) = match rung.side {
            _ if is_message(rung) => ("", arrow(rung, span), ""),
            Side::Active => (text.as_str(), String::new(), ""),
            Side::Passive => ("", String::new(), text.as_str()),
        };
        put(format!("{:>TIME$}  {left:>margin$} |{middle:span$}| {right}", rung.milliseconds()))?;
        for (name, value) in rung.row.fields.iter().filter(|_| fields && is_message(rung)) {
            put(format!("{:TIME$}  {:margin$} |  {name} = {value}", "", ""))?;
        }
    }
    Ok(())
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
