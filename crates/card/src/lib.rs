//! Card files, and the output of `ibv_devinfo -v` from which one can be made. Only the `softcm`
//! command reads them: a process gets its card through [`Card::VARIABLE`]. This crate is internal to
//! softcm.

#![forbid(unsafe_code)]

mod devinfo;
mod file;
mod import;

pub use devinfo::DevinfoError;
pub use file::{FileError, parse_file, write_file};
pub use import::{Imported, import};
pub use softcm_verbs::Card;

/// The most bytes that a card file, or the output of `ibv_devinfo`, may have.
pub const MAX_FILE_LEN: usize = 4 << 20;

/// A card that is built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Default,
    Strict,
}

impl Base {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Default, Self::Strict].into_iter().find(|base| base.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Strict => "strict",
        }
    }

    pub fn card(self) -> Card {
        match self {
            Self::Default => Card::DEFAULT,
            Self::Strict => Card::STRICT,
        }
    }
}

/// The start of something that a user wrote, safe to show.
fn excerpt(text: &str) -> String {
    const LONGEST: usize = 60;
    let start: String = text.chars().take(LONGEST).collect();
    let rest = if start.len() < text.len() { "…" } else { "" };
    softcm_lab::text::printable(&start) + rest
}
