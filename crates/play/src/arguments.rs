//! Hands out the words of one step, and words the complaint about a wrong one.

use std::collections::VecDeque;

use softcm_lab::text::printable;

/// A value, or what is wrong with the step.
pub(crate) type Parsed<T> = Result<T, String>;

/// A user's word, short and safe enough for a message.
pub(crate) fn quoted(word: &str) -> String {
    const LONGEST: usize = 40;
    let cut = if word.chars().nth(LONGEST).is_some() { "…" } else { "" };
    format!("'{}{cut}'", printable(&word.chars().take(LONGEST).collect::<String>()))
}

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn number<T: TryFrom<u32> + Into<u32>>(word: &str, most: T) -> Parsed<T> {
    let most = most.into();
    let (digits, radix) = word.strip_prefix("0x").map_or((word, 10), |digits| (digits, 16));
    let value = u32::from_str_radix(digits, radix).ok().filter(|&value| value <= most);
    let value = value.filter(|_| !digits.starts_with('+')).and_then(|value| value.try_into().ok());
    value.ok_or_else(|| format!("{} is not a number from 0 to {most}", quoted(word)))
}

/// The value of the name that `word` is, in either case.
pub(crate) fn one_of<T: Copy>(word: &str, known: &[(&str, T)]) -> Parsed<T> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
        format!("{} is not one of {}", quoted(word), names.join(", "))
    })
}

/// The arguments that have not been taken yet.
pub(crate) struct Arguments<'a> {
    plain: VecDeque<&'a str>,
    keyed: Vec<(&'a str, &'a str)>,
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(words: impl Iterator<Item = &'a str>) -> Self {
        let (mut plain, mut keyed) = (VecDeque::new(), Vec::new());
        for word in words {
            match word.split_once('=') {
                Some(pair) => keyed.push(pair),
                None => plain.push_back(word),
            }
        }
        Self { plain, keyed }
    }

    pub(crate) fn optional(&mut self) -> Option<&'a str> {
        self.plain.pop_front()
    }

    /// `what` is for the complaint, such as "an address".
    pub(crate) fn word(&mut self, what: &str) -> Parsed<&'a str> {
        self.optional().ok_or_else(|| format!("{what} is missing"))
    }

    pub(crate) fn number_or(&mut self, default: u32) -> Parsed<u32> {
        self.optional().map_or(Ok(default), |word| number(word, u32::MAX))
    }

    /// A keyword's value. A number stands for itself, so that an illegal value can be tried.
    pub(crate) fn keyword(&mut self, default: Option<u16>, known: &[(&str, u16)]) -> Parsed<u16> {
        match (self.optional(), default) {
            (Some(word), _) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                number(word, u16::MAX)
            }
            (Some(word), _) => one_of(word, known).map_err(|cause| cause + " or a number"),
            (None, Some(default)) => Ok(default),
            (None, None) => {
                let names: Vec<_> = known.iter().map(|&(name, _)| name).collect();
                Err(format!("one of {} is missing", names.join(", ")))
            }
        }
    }

    pub(crate) fn value_of(&mut self, key: &str) -> Option<&'a str> {
        let place = self.keyed.iter().position(|(own, _)| own.eq_ignore_ascii_case(key))?;
        Some(self.keyed.remove(place).1)
    }

    /// The number after `key=`, or else zero.
    pub(crate) fn key<T: TryFrom<u32> + Into<u32>>(&mut self, key: &str, most: T) -> Parsed<T> {
        number(self.value_of(key).unwrap_or("0"), most).map_err(|cause| format!("{key}: {cause}"))
    }

    /// Refuses what nobody took.
    pub(crate) fn finish(self) -> Parsed<()> {
        let keyed = self.keyed.first().map(|(key, value)| format!("{key}={value}"));
        match self.plain.front().map(|&word| word.to_owned()).or(keyed) {
            Some(word) => Err(format!("unexpected argument {}", quoted(&word))),
            None => Ok(()),
        }
    }
}
