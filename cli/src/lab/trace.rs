//! `softcm trace`.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use softcm_lab::trace::{ReadError, Trace};
use softcm_report::render::Diagram;

use crate::exit::{Exit, print_with, say};

/// Show a trace as ladder diagrams, a web page or a packet capture
#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Traces {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  softcm run --private --trace run.jsonl -- ./test.sh
  softcm trace show run.jsonl
  softcm trace html run.jsonl -o run.html
  softcm trace pcap run.jsonl | tshark -r -";

#[derive(clap::Subcommand, Debug)]
enum Command {
    /// Draw a ladder diagram for each connection
    Show {
        /// A trace from `softcm run --trace`
        file: PathBuf,
        /// Decode each message under its arrow
        #[arg(long)]
        fields: bool,
    },
    /// Write the ladders as one web page, with filters and decoded fields
    Html(Conversion),
    /// Write the messages as RoCEv2 frames, for Wireshark
    Pcap(Conversion),
}

#[derive(clap::Args, Debug)]
struct Conversion {
    /// A trace from `softcm run --trace`
    file: PathBuf,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

impl Traces {
    pub(crate) fn run(&self) -> Result<Exit> {
        self.command.run().map(|()| Exit::SUCCESS)
    }
}

impl Command {
    fn run(&self) -> Result<()> {
        match self {
            Self::Show { file, fields } => {
                let diagram = read_with(file, Diagram::read)?;
                print_with(|output| diagram.write_text(output, *fields))
            }
            Self::Html(job) => {
                let title = job.file.file_name().unwrap_or_default().to_string_lossy();
                let diagram = read_with(&job.file, Diagram::read)?;
                diagram.omission().inspect(|omission| say(omission));
                job.write(|output| output.write_all(diagram.html(&title).as_bytes()))
            }
            Self::Pcap(job) => {
                ensure!(
                    job.output.is_some() || !io::stdout().is_terminal(),
                    "a capture is binary: name a file with -o, or pipe it"
                );
                let diagram = read_with(&job.file, Diagram::read)?;
                job.write(|output| diagram.write_pcap(output))
            }
        }
    }
}

impl Conversion {
    fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let Some(output) = &self.output else { return print_with(write) };
        let is_input = fs::canonicalize(output)
            .ok()
            .is_some_and(|real| Some(real) == fs::canonicalize(&self.file).ok());
        ensure!(!is_input, "{} is the trace itself", output.display());
        let fill = |mut file| write(&mut file).and_then(|()| BufWriter::<File>::flush(&mut file));
        File::create(output)
            .map(BufWriter::new)
            .and_then(fill)
            .with_context(|| format!("cannot write {}", output.display()))
    }
}

pub(super) fn read(path: &Path) -> Result<Trace> {
    read_with(path, Trace::read)
}

fn read_with<T>(
    path: &Path,
    read: impl FnOnce(BufReader<File>) -> Result<T, ReadError>,
) -> Result<T> {
    let read = || read(BufReader::new(File::open(path)?));
    read().with_context(|| path.display().to_string())
}
