//! `softcm play`.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use softcm_lab::text::printable;
use softcm_lab::trace::Trace;
use softcm_play::{MAX_FILE_LEN, Played, Sequence, parse_file, play};
use softcm_report::render;

use crate::exit::{Exit, print, say};

/// Play a sequence of connection manager commands, and show each answer and the ladder
#[derive(clap::Args, Debug)]
#[command(after_help = STEPS)]
pub(crate) struct Play {
    /// One step a line, or - for standard input
    file: PathBuf,

    /// Print only the answers
    #[arg(long, conflicts_with = "fields")]
    no_ladder: bool,

    /// Decode each message under its arrow
    #[arg(long)]
    fields: bool,

    /// Also write a trace to FILE, for `softcm trace`
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

const STEPS: &str = "\
Steps:
  create ID [CHANNEL [tcp|udp|ib|ib-ud|ipoib]], destroy ID, migrate ID CHANNEL
  bind ID ADDRESS, listen ID [BACKLOG], resolve ID TO [FROM], route ID [TIMEOUT]
  connect ID [data=BYTES qpn=N ...], accept ID [the same], establish ID, notify ID
  reject ID [data=BYTES] [reason=N], disconnect ID
  qp-attr ID init|rtr|rts, query ID addr|path|gid, query-route ID
  option ID tos|reuseaddr|afonly|ack-timeout VALUE, join ID GROUP, leave ID GROUP
  bind-ip, resolve-ip and join-ip, which send the older forms of those commands
  get CHANNEL, drain, close CHANNEL, wait MS, unplug, plug
  hold|release|duplicate [MESSAGE] [from=ID], drop [MESSAGE] [from=ID] [count=N|all]

  Channels are A to D, an address is such as dev:1, and a MESSAGE such as DREQ. The ids of
  requests are named r1, r2 and so on as they are read. `STEP -> ANSWER` checks the answer.

Examples:
  softcm play crossed.txt

  where crossed.txt has two DREQs cross:
    create l A
    bind l dev:1
    listen l
    create c B
    resolve c dev:1
    route c
    connect c
    drain
    accept r1
    establish c
    hold DREQ
    disconnect c
    disconnect r1
    release
    drain";

/// A step did not get the answer that is written beside it.
const OTHER_ANSWER: Exit = Exit::Status(1);

impl Play {
    pub(crate) fn run(&self) -> Result<Exit> {
        let file = printable(&self.file.to_string_lossy());
        let sequences = read(&self.file).with_context(|| file.clone())?;
        if let Some(trace) = &self.trace {
            ensure!(sequences.len() == 1, "--trace takes a file with one sequence");
            let [trace, input] = [trace, &self.file].map(|path| fs::canonicalize(path).ok());
            ensure!(trace.is_none() || trace != input, "--trace names {file}, the sequence itself");
        }
        let mut exit = Exit::SUCCESS;
        for sequence in &sequences {
            let played = play(sequence).with_context(|| file.clone())?;
            print(answers(sequence, &played).as_bytes())?;
            if !self.no_ladder {
                print(ladder(&played, self.fields)?.as_bytes())?;
            }
            if let Some(path) = &self.trace {
                let written = fs::write(path, &played.trace);
                written.with_context(|| format!("cannot write {}", path.display()))?;
            }
            for (line, answer) in sequence.lines.iter().zip(&played.answers) {
                let place = || format!("{file}: line {}: {}", line.number, line.text);
                if played.unused_lines.contains(&line.number) {
                    say(&format!("warning: {}: it met no message", place()));
                }
                if let Some(expected) = line.expected.as_ref().filter(|&it| *it != answer.text) {
                    say(&format!("{}: expected '{expected}', got '{}'", place(), answer.text));
                    exit = OTHER_ANSWER;
                }
            }
        }
        Ok(exit)
    }
}

fn read(path: &Path) -> Result<Vec<Sequence>> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(parse_file(&bytes)?)
}

/// Itself a sequence file, which checks these answers when it is played.
fn answers(sequence: &Sequence, played: &Played) -> String {
    let mut text = format!("sequence {}\n", sequence.name);
    for (line, answer) in sequence.lines.iter().zip(&played.answers) {
        let held = if answer.held.is_empty() { "" } else { "  # held: " };
        let _ = writeln!(text, "{} -> {}{held}{}", line.text, answer.text, answer.held.join(", "));
    }
    text
}

fn ladder(played: &Played, fields: bool) -> Result<String> {
    let names: Vec<_> =
        played.names.iter().map(|(id, name)| format!("{name} is id {id}")).collect();
    let legend =
        if names.is_empty() { String::new() } else { format!("Below, {}.\n\n", names.join(", ")) };
    let trace = Trace::read(played.trace.as_bytes())?;
    Ok(format!("\n{legend}{}\n", render::terminal(&trace, fields)))
}
