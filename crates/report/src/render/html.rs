//! Ladders as one page that needs nothing else. Its script only filters.

use softcm_lab::text::printable_lines;
use softcm_lab::trace::Trace;

use super::ladder::{Diagram, Ladder, Place, Rung};
use super::rows::Category;
use super::sides::Side;

pub(crate) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// A browser takes seconds to open a page with more.
const MAX_ROWS: usize = 20_000;

pub fn html(trace: &Trace, title: &str) -> String {
    Diagram::of(trace).html(title)
}

impl Diagram {
    /// `title` is usually the trace's file name.
    pub fn html(&self, title: &str) -> String {
        page(self, title)
    }

    /// What the page leaves out, if anything.
    pub fn omission(&self) -> Option<String> {
        let total = self.rows();
        (total > MAX_ROWS).then(|| format!("The page has at most {MAX_ROWS} of the {total} rows, with trouble first. `softcm trace show` prints them all."))
    }

    fn rows(&self) -> usize {
        self.ladders.iter().map(|ladder| ladder.places.len()).sum()
    }
}

fn page(diagram: &Diagram, title: &str) -> String {
    let title = markup(title);
    let omission = diagram.omission();
    let ladders: String = match omission {
        Some(_) => excerpt(diagram, MAX_ROWS, MAX_ROWS / 10),
        None => diagram.ladders.iter().map(|it| ladder(diagram, it, &it.places)).collect(),
    };
    let notes = markup(&[&diagram.notes[..], omission.as_slice()].concat().join(" "));
    let switch = |category| {
        format!(
            r#"<label><input type="checkbox" name="kind" value="{category}" checked> {category}</label>"#
        )
    };
    let switches: String = Category::ALL.iter().map(switch).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}: softcm trace</title>
<style>
{STYLE}</style>
<header>
<h1>{title}</h1>
<p>{notes} Times are in milliseconds. Select a message or a finding to see its fields.</p>
</header>
<form id="filters">
<input type="search" id="search" aria-label="Search" placeholder="Port, pid, event or field">
<label><input type="checkbox" id="trouble"> only with trouble</label>
<fieldset aria-label="Rows to show">{switches}</fieldset>
<output id="shown"></output>
</form>
<main>
{ladders}</main>
<script>
{SCRIPT}</script>
</html>
"#
    )
}

/// Ladders for another page, with at most `limit` rows in all. Those with trouble come first.
pub(crate) fn ladders(trace: &Trace, limit: usize) -> String {
    let diagram = Diagram::of(trace);
    let (mut text, total) = (excerpt(&diagram, limit, limit), diagram.rows());
    if total > limit {
        text += &format!("<p>These are {limit} of {total} rows. The trace has them all.</p>");
    }
    text
}

fn excerpt(diagram: &Diagram, limit: usize, limit_for_each: usize) -> String {
    let mut ladders: Vec<_> =
        diagram.ladders.iter().map(|it| (diagram.last_trouble(it), it)).collect();
    ladders.sort_by_key(|(trouble, _)| trouble.is_none());
    let (mut text, mut left) = (String::new(), limit);
    for (trouble, each) in ladders {
        let room = left.min(limit_for_each).min(each.places.len());
        // What led up to the last trouble matters more than how the ladder began.
        let first = trouble.unwrap_or(0).saturating_sub(room * 3 / 4).min(each.places.len() - room);
        text.extend((room > 0).then(|| ladder(diagram, each, &each.places[first..][..room])));
        left -= room;
    }
    text
}

fn ladder(diagram: &Diagram, ladder: &Ladder, places: &[Place]) -> String {
    let trouble = if diagram.last_trouble(ladder).is_some() { " trouble" } else { "" };
    let (shape, heads) = match &ladder.heads {
        Some([active, passive]) => (
            "connection",
            format!(
                r#"<div class="line heads"><span class="active">{}</span> <span class="passive">{}</span></div>"#,
                markup(active),
                markup(passive)
            ),
        ),
        None => ("alone", String::new()),
    };
    let rungs: String = places.iter().map(|place| rung(&diagram.rung(ladder, *place))).collect();
    let title = markup(&ladder.title);
    format!("<section class=\"{shape}{trouble}\"><h2>{title}</h2>\n{heads}\n{rungs}</section>\n")
}

fn rung(rung: &Rung) -> String {
    let row = &rung.row;
    let place = match (row.category, rung.side) {
        (Category::Message, Side::Active) => "arrow rightward",
        (Category::Message, Side::Passive) => "arrow leftward",
        (_, Side::Active) => "active",
        (_, Side::Passive) => "passive",
    };
    let trouble = if row.trouble { " trouble" } else { "" };
    let (lost, fate) = if row.lost { (" lost", ", dropped") } else { ("", "") };
    let (kind, time, text) = (row.category, rung.milliseconds(), markup(&row.text));
    let line =
        format!(r#"<time>{time}</time> <span class="{place}{trouble}{lost}">{text}{fate}</span>"#);
    if row.fields.is_empty() {
        return format!("<div class=\"line\" data-kind=\"{kind}\">{line}</div>\n");
    }
    let field =
        |(name, value): &(_, String)| format!("<dt>{name}</dt> <dd>{}</dd> ", markup(value.trim()));
    let fields: String = row.fields.iter().map(field).collect();
    let open = if kind == Category::Message { "" } else { " open" };
    format!(
        "<details data-kind=\"{kind}\"{open}><summary class=\"line\">{line}</summary><dl>{fields}</dl></details>\n"
    )
}

/// Escapes text for use between tags or in a quoted attribute.
pub(crate) fn markup(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable_lines(text), |text, (c, entity)| text.replace(*c, entity))
}
