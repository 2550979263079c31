//! `softcm trace`.

use std::fs::{self, File};
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use softcm_lab::trace::Trace;
use softcm_report::render;

use crate::exit::{Exit, print};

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
                print(render::terminal(&read(file)?, *fields).as_bytes())
            }
            Self::Html(job) => {
                let title = job.file.file_name().unwrap_or_default().to_string_lossy();
                job.write(render::html(&read(&job.file)?, &title).as_bytes())
            }
            Self::Pcap(job) => {
                ensure!(
                    job.output.is_some() || !io::stdout().is_terminal(),
                    "a capture is binary: name a file with -o, or pipe it"
                );
                job.write(&render::pcap(&read(&job.file)?))
            }
        }
    }
}

impl Conversion {
    fn write(&self, bytes: &[u8]) -> Result<()> {
        let Some(output) = &self.output else { return print(bytes) };
        let is_input = fs::canonicalize(output)
            .ok()
            .is_some_and(|real| Some(real) == fs::canonicalize(&self.file).ok());
        ensure!(!is_input, "{} is the trace itself", output.display());
        fs::write(output, bytes).with_context(|| format!("cannot write {}", output.display()))
    }
}

pub(super) fn read(path: &Path) -> Result<Trace> {
    let read = || Ok::<_, anyhow::Error>(Trace::read(BufReader::new(File::open(path)?))?);
    read().with_context(|| path.display().to_string())
}
