//! `--card` and `--seed`.

use crate::exit::say;
use anyhow::Result;
use softcm_card::Card;
use softcm_lab::text::shell_word;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// A seed that is drawn is below this, so that it is short enough to type.
const DRAWN_SEEDS: u64 = 1_000_000;

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "card-options")]
#[command(group = clap::ArgGroup::new("seeded").multiple(true))]
#[command(next_help_heading = "Card")]
pub(crate) struct Options {
    /// Run on this card: strict, which is as awkward as the specification allows, default, or a card
    /// file [default: the card of the enclosing run, or else the default one]
    #[arg(long, value_name = "CARD", group = "seeded")]
    card: Option<PathBuf>,

    /// The seed of the card's choices, and of the packets that a cluster's shapes harm [default: a new
    /// one, which a run prints if it fails]
    #[arg(long, value_name = "N", requires = "seeded", overrides_with = "seed")]
    seed: Option<u64>,
}

/// A card with its seed.
pub(crate) struct Chosen {
    name: PathBuf,
    card: Card,
}

impl Options {
    pub(crate) fn is_given(&self) -> bool {
        self.card.is_some()
    }

    /// The seed that was given, or else the one that this process has drawn.
    pub(crate) fn seed(&self) -> u64 {
        static DRAWN: LazyLock<u64> =
            LazyLock::new(|| RandomState::new().hash_one(()) % DRAWN_SEEDS);
        self.seed.unwrap_or_else(|| *DRAWN)
    }

    /// Reads the card's file, if it has one. `None` without `--card`.
    pub(crate) fn choose(&self) -> Result<Option<Chosen>> {
        let Some(name) = self.card.clone() else {
            return super::of_enclosing_run().map(|_| None);
        };
        Ok(Some(Chosen { card: Card { seed: self.seed(), ..super::load(&name)? }, name }))
    }
}

impl Chosen {
    /// A `softcm run` inside the command passes the card on.
    pub(crate) fn set_environment(&self, command: &mut Command) {
        command.env(Card::VARIABLE, self.card.to_variable());
    }

    /// Whether the seed makes a difference.
    pub(crate) fn has_seed(&self) -> bool {
        self.card.makes_choices()
    }

    /// The flags that choose the same again.
    pub(crate) fn flags(&self) -> Vec<OsString> {
        let mut flags = vec!["--card".into(), self.name.clone().into()];
        if self.has_seed() {
            flags.extend(["--seed".into(), self.card.seed.to_string().into()]);
        }
        flags
    }

    /// Call when the run has failed.
    pub(crate) fn tell_seed(&self) {
        if self.has_seed() {
            let flags = self.flags();
            let words: Vec<_> = flags.iter().map(|it| shell_word(it.as_bytes())).collect();
            let seed = self.card.seed;
            say(&format!(
                "the card had seed {seed}. For the same choices, use {}",
                words.join(" ")
            ));
        }
    }
}
