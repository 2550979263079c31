//! `softcm card`, and the flags that choose the card of a run.

mod options;

pub(crate) use options::{Chosen, Options};

use crate::exit::{Exit, print, say};
use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use softcm_card::{Base, Card, MAX_FILE_LEN, import, parse_file, write_file};
use softcm_lab::text::printable;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

/// Print a card's limits and behaviour, or make a card file from a real device's limits
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Cards {
    #[command(subcommand)]
    action: Action,
}

const EXAMPLES: &str = "\
Examples:
  softcm card show strict > mine.toml               Start a card file from the strict card
  ibv_devinfo -v | softcm card import > lab.toml    Take the limits of a real device
  softcm run --private --card lab.toml -- ./test.sh";

#[derive(clap::Subcommand)]
enum Action {
    /// Print every setting of a card, as a card file
    Show {
        /// strict, default, or a card file [default: the card of the enclosing run, or else the
        /// default one]
        card: Option<PathBuf>,
    },
    /// Print a card file that has the limits in the output of `ibv_devinfo -v`
    Import {
        /// A file with that output [default: standard input]
        file: Option<PathBuf>,

        /// The device to take, if the output has several that differ
        #[arg(long, value_name = "NAME")]
        device: Option<String>,

        /// The card that gives what ibv_devinfo does not show
        #[arg(long, value_name = "CARD", default_value = "default", value_parser = base())]
        base: Base,
    },
}

fn base() -> impl TypedValueParser<Value = Base> {
    let names = PossibleValuesParser::new([Base::Default, Base::Strict].map(Base::name));
    names.try_map(|name| Base::named(&name).ok_or("no such card"))
}

impl Cards {
    pub(crate) fn run(self) -> Result<Exit> {
        let text = match self.action {
            Action::Show { card: Some(name) } => write_file(load(&name)?),
            Action::Show { card: None } => write_file(of_enclosing_run()?),
            Action::Import { file, device, base } => {
                let file = file.filter(|path| path != Path::new("-"));
                let source = file.as_deref().map_or("standard input".into(), shown);
                import_from(file.as_deref(), device.as_deref(), base).context(source)?
            }
        };
        print(text.as_bytes()).map(|()| Exit::SUCCESS)
    }
}

fn import_from(file: Option<&Path>, device: Option<&str>, base: Base) -> Result<String> {
    let bytes = match file {
        Some(path) => read(File::open(path)?)?,
        None if io::stdin().is_terminal() => {
            bail!("it is a terminal. Pipe `ibv_devinfo -v` into this command, or name a file")
        }
        None => read(io::stdin())?,
    };
    let imported = import(&bytes, device, base)?;
    if !imported.lowered.is_empty() {
        say(&format!("lowered to the most that softcm offers: {}", imported.lowered.join(", ")));
    }
    Ok(imported.file)
}

/// A card that is built in, or else a file.
fn load(name: &Path) -> Result<Card> {
    if let Some(base) = name.to_str().and_then(Base::named) {
        return Ok(base.card());
    }
    let bytes = File::open(name).and_then(read).with_context(|| {
        format!("the card {} is not strict, default, or a file that can be read", shown(name))
    })?;
    parse_file(&bytes).with_context(|| shown(name))
}

fn of_enclosing_run() -> Result<Card> {
    let Some(text) = std::env::var_os(Card::VARIABLE) else { return Ok(Card::DEFAULT) };
    let card = text.to_str().and_then(Card::from_variable);
    card.with_context(|| format!("{} is damaged: only `--card` should set it", Card::VARIABLE))
}

/// Reads one byte more than is allowed, so that the parser can refuse it.
fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn shown(path: &Path) -> String {
    printable(&path.display().to_string())
}
