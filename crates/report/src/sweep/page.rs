//! A sweep's results as one page that needs nothing else, not even a script: a grid of points
//! against faults, whose cells lead to their runs.

use softcm_lab::fault::{Occurrences, Rule};
use softcm_lab::text::counted;
use softcm_lab::trace::Trace;

use super::outcome::groups;
use super::{Case, Planned, Verdict};
use crate::render::{LADDER_STYLE, ladders, markup};

const STYLE: &str = include_str!("page.css");
/// How many rows of its ladders a run gets, so that a large sweep's page still opens quickly.
const ROWS_WITH_A_BUG: usize = 600;
const ROWS_WITHOUT: usize = 150;

/// The end of a run's output and its ladders, as a part of the page.
pub fn evidence(trace: &Trace, output: &str, verdict: Verdict) -> String {
    let rows = if verdict >= Verdict::Known { ROWS_WITH_A_BUG } else { ROWS_WITHOUT };
    let output = if output.trim().is_empty() { "(none)" } else { output };
    format!(
        "<h3>Output</h3><pre class=\"output\">{}</pre><h3>Ladders</h3>{}",
        markup(output),
        ladders(trace, rows)
    )
}

/// A fault in the grid, with the position of its run unless the budget left it.
struct Cell<'a> {
    rule: &'a Rule,
    run: Option<(usize, &'a Case)>,
}

/// `chosen` has every fault that was to be tried, in the plan's order.
pub fn page(command: &str, chosen: &[Planned], cases: &[Case]) -> String {
    let run_of = |rule| cases.iter().enumerate().find(|(_, case)| case.rule.as_ref() == Some(rule));
    let cells: Vec<_> =
        chosen.iter().map(|it| Cell { rule: &it.rule, run: run_of(&it.rule) }).collect();
    let grids: String = cells
        .chunk_by(|a, b| {
            (a.rule.scope.host, &a.rule.process) == (b.rule.scope.host, &b.rule.process)
        })
        .map(grid)
        .collect();
    let clean = cases.iter().enumerate().filter(|(_, case)| case.rule.is_none());
    let clean: String = clean.map(|run| chip(Some(run), "")).collect();
    let runs: String = cases.iter().enumerate().map(|(index, case)| run(index, case)).collect();
    let legend = legend(cases, cells.iter().filter(|cell| cell.run.is_none()).count());
    let (command, bugs) = (markup(command), bugs(cases));
    let result = match cases.iter().filter(|case| case.outcome.verdict.is_bad()).count() {
        0 => "No run fails the sweep".to_owned(),
        failed => format!("{failed} of {} failed", counted(cases.len(), "run")),
    };
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{result}: softcm sweep</title>
<style>
{LADDER_STYLE}{STYLE}</style>
<main id="grid">
<h1>{result}</h1>
<p><code>softcm sweep -- {command}</code></p>
<ul class="legend">{legend}</ul>
{bugs}<p>With no fault: {clean} <label><input type="checkbox" id="only-bugs"> Show only the points with a bug</label></p>
{grids}</main>
<aside>
<p class="hint">Select a cell to see its command, output and ladders.</p>
{runs}</aside>
</html>
"#
    )
}

/// The class and the symbol of a verdict, or of a fault that was not tried. Colour alone would not
/// tell every reader.
fn look(verdict: Option<Verdict>) -> (&'static str, char) {
    match verdict {
        None => ("left", '?'),
        Some(Verdict::Passed) => ("passed", '✓'),
        Some(Verdict::FailedCleanly) => ("failed-cleanly", '–'),
        Some(Verdict::NotReached) => ("not-reached", '·'),
        Some(Verdict::Known) => ("bug known", 'K'),
        Some(Verdict::Hung) => ("bug hung", 'H'),
        Some(Verdict::Crashed) => ("bug crashed", 'C'),
        Some(Verdict::Finding) => ("bug finding", 'F'),
        Some(Verdict::NotSurvived) => ("bug unexpected", 'S'),
        Some(Verdict::WrongResult) => ("bug unexpected", 'W'),
    }
}

fn legend(cases: &[Case], left: usize) -> String {
    let count = |verdict| cases.iter().filter(|case| case.outcome.verdict == verdict).count();
    let counts = Verdict::ALL.iter().map(|&verdict| (Some(verdict), count(verdict)));
    let item = |(verdict, count): (Option<Verdict>, usize)| {
        let (class, symbol) = look(verdict);
        let name = verdict.map_or("not tried".to_owned(), |verdict| verdict.to_string());
        format!(r#"<li><span class="chip {class}">{symbol}</span> {count} {name}</li>"#)
    };
    counts.chain([(None, left)]).filter(|(_, count)| *count > 0).map(item).collect()
}

/// Each group of like bugs, the worst first, leading to its first run.
fn bugs(cases: &[Case]) -> String {
    let item = |group: &Vec<&Case>| {
        let index = cases.iter().position(|case| std::ptr::eq(case, group[0]))?;
        let (outcome, runs) = (&group[0].outcome, counted(group.len(), "run"));
        let link = format!(r##"<a href="#run-{index}">{}</a>"##, markup(&outcome.headline));
        let chip = chip(Some((index, group[0])), "");
        (outcome.verdict >= Verdict::Known).then(|| format!("<li>{chip} {link} ({runs})</li>\n"))
    };
    format!(
        "<ul class=\"bugs\">{}</ul>\n",
        groups(cases).iter().rev().filter_map(item).collect::<String>()
    )
}

/// The faults of one process.
fn grid(cells: &[Cell<'_>]) -> String {
    let mut actions: Vec<_> = cells.iter().map(|cell| cell.rule.action.name()).collect();
    actions.sort_unstable();
    actions.dedup();
    let heads: String = actions
        .iter()
        .map(|action| format!(r#"<th scope="col"><span>{action}</span></th>"#))
        .collect();
    let point = |cell: &Cell<'_>| match cell.rule.occurrences {
        Occurrences::EVERY => format!("{}, always", cell.rule.point),
        some => format!("{}{some}", cell.rule.point),
    };
    let row = |row: &[Cell<'_>]| {
        let entry = |action: &&str| {
            let here: Vec<_> = row.iter().filter(|it| it.rule.action.name() == *action).collect();
            // Where an action is tried with several values, each is shown.
            let value = |cell: &Cell<'_>| match cell.rule.action.to_string().split_once('=') {
                Some((_, value)) if here.len() > 1 => format!(" {value}"),
                _ => String::new(),
            };
            format!(
                "<td>{}</td>",
                here.iter().map(|it| chip(it.run, &value(it))).collect::<String>()
            )
        };
        let entries: String = actions.iter().map(entry).collect();
        format!("<tr><th scope=\"row\">{}</th>{entries}</tr>\n", point(&row[0]))
    };
    let rows: String = cells.chunk_by(|a, b| point(a) == point(b)).map(row).collect();
    let mut process = cells[0].rule.process.as_ref().map(ToString::to_string).unwrap_or_default();
    process.extend(cells[0].rule.scope.host.map(|host| format!(" on {host}")));
    format!(
        "<h2>{}</h2>\n<table><thead><tr><td></td>{heads}</tr></thead><tbody>\n{rows}</tbody></table>\n",
        markup(&process)
    )
}

fn chip(run: Option<(usize, &Case)>, label: &str) -> String {
    let (class, symbol) = look(run.map(|(_, case)| case.outcome.verdict));
    let Some((index, case)) = run else {
        return format!(r#"<span class="chip {class}" title="not tried">{symbol}{label}</span>"#);
    };
    let title = markup(&format!("{}: {}", case.name(), case.outcome.verdict));
    format!(r##"<a class="chip {class}" href="#run-{index}" title="{title}">{symbol}{label}</a>"##)
}

fn run(index: usize, case: &Case) -> String {
    let Case { outcome, duration, evidence, .. } = case;
    let (class, symbol) = look(Some(outcome.verdict));
    let [name, headline, details, rerun, trace] =
        [&case.name(), &outcome.headline, &outcome.details, &case.rerun, &case.trace]
            .map(|it| markup(it));
    let details = if details.is_empty() { details } else { format!("<pre>{details}</pre>") };
    format!(
        r##"<article id="run-{index}"><a class="back" href="#grid">Back to the grid</a>
<h2>{name}</h2>
<p><span class="chip {class}">{symbol}</span> <strong>{}</strong>: {headline}</p>{details}
<h3>Command</h3><pre class="command">{rerun}</pre>
<p>The run took {duration:.2?}. Its trace is <code>{trace}</code>.</p>
{evidence}</article>
"##,
        outcome.verdict
    )
}
