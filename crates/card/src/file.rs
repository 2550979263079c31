//! Reading and writing card files.

use crate::{Base, MAX_FILE_LEN, excerpt};
use softcm_lab::text_file::decode;
use softcm_verbs::{Card, Section, Setting, Value};
use std::ops::Range;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const VERSION: u64 = 1;

/// Why a card file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("a card file has at most {MAX_FILE_LEN} bytes")]
    TooLong,
    #[error("this is the output of ibv_devinfo: `softcm card import` makes a card file of it")]
    Devinfo,
    #[error("line {line}: {cause}")]
    At { line: usize, cause: String },
}

/// What is wrong, and at which bytes of the text.
type Fault = (Range<usize>, String);

pub fn parse_file(bytes: &[u8]) -> Result<Card, FileError> {
    if bytes.len() > MAX_FILE_LEN {
        return Err(FileError::TooLong);
    }
    // Text that is copied from a web page has no-break spaces, which TOML does not take for blanks.
    let text = decode(bytes).replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ");
    read(&text).map_err(|(place, cause)| {
        if text.lines().any(|line| line.trim_start().starts_with("hca_id:")) {
            return FileError::Devinfo;
        }
        let breaks = text.bytes().take(place.start).filter(|byte| *byte == b'\n');
        FileError::At { line: breaks.count() + 1, cause }
    })
}

fn read(text: &str) -> Result<Card, Fault> {
    let top = DeTable::parse(text).map_err(|error| not_toml(text, &error))?.into_inner();
    let shown = |value: &Spanned<DeValue<'_>>| excerpt(text.get(value.span()).unwrap_or_default());
    match top.get("version") {
        Some(version) if number(version.get_ref()) == Some(VERSION) => {}
        Some(other) => {
            let cause = format!("this softcm reads `version = {VERSION}`, not {}", shown(other));
            return Err((other.span(), cause));
        }
        None => return Err((0..0, format!("a card file starts with `version = {VERSION}`"))),
    }
    let base = top.get("base").map_or(Ok(Base::Default), |name| {
        let cause = || format!(r#"base is "default" or "strict", not {}"#, shown(name));
        let named = name.get_ref().as_str().and_then(|it| Base::named(&it.to_lowercase()));
        named.ok_or_else(|| (name.span(), cause()))
    })?;

    let mut card = base.card();
    let mut settings = card.settings();
    for (title, table) in &top {
        let section = Section::ALL.into_iter().find(|it| it.name() == title.get_ref());
        let (section, table) = match (section, table.get_ref()) {
            _ if ["version", "base"].contains(&&**title.get_ref()) => continue,
            (Some(section), DeValue::Table(table)) => (section, table),
            (Some(section), _) => {
                return Err((title.span(), format!("write [{}] as a table", section.name())));
            }
            (None, _) => return Err((title.span(), unknown(title.get_ref(), &settings))),
        };
        for (key, value) in table {
            let is_it = |it: &&mut Setting<'_>| it.section == section && it.name == key.get_ref();
            let Some(setting) = settings.iter_mut().find(is_it) else {
                return Err((key.span(), unknown(key.get_ref(), &settings)));
            };
            assign(&mut setting.value, value.get_ref()).ok_or_else(|| {
                let (name, wanted) = (setting.name, expected(&setting.value));
                (value.span(), format!("{name} is {}, and must be {wanted}", shown(value)))
            })?;
        }
    }
    Ok(card)
}

fn not_toml(text: &str, error: &toml::de::Error) -> Fault {
    let place = error.span().unwrap_or_default();
    let line_start = text.get(..place.start).and_then(|before| before.rfind('\n'));
    let line = text[line_start.map_or(0, |at| at + 1)..].lines().next().unwrap_or_default();
    let message = softcm_lab::text::printable(error.message());
    (place, format!("`{}` is not valid TOML: {message}", excerpt(line.trim())))
}

fn number(value: &DeValue<'_>) -> Option<u64> {
    let integer = value.as_integer()?;
    u64::from_str_radix(integer.as_str(), integer.radix()).ok()
}

fn assign(setting: &mut Value<'_>, given: &DeValue<'_>) -> Option<()> {
    let number = match (&*setting, given) {
        (Value::Switch(_), _) => given.as_bool()?.into(),
        (Value::Size(_), DeValue::String(word)) if word == "unlimited" => u64::MAX,
        _ => number(given)?,
    };
    setting.set(number)
}

fn expected(value: &Value<'_>) -> String {
    match value {
        Value::Count(_, range) => {
            format!("a whole number from {} to {}", range.start(), range.end())
        }
        Value::Size(_) => r#"a whole number above 0, or "unlimited""#.into(),
        Value::Mtu(_) => "256, 512, 1024, 2048 or 4096".into(),
        Value::Switch(_) => "true or false".into(),
    }
}

/// Says where a key belongs, or what may have been meant.
fn unknown(key: &str, settings: &[Setting<'_>]) -> String {
    let top = ["version", "base"].map(|name| (name, format!("{name}, before the first table")));
    let tables = Section::ALL.map(|it| (it.name(), format!("the table [{}]", it.name())));
    let keys =
        settings.iter().map(|it| (it.name, format!("{} in [{}]", it.name, it.section.name())));
    let typed = excerpt(key).to_lowercase().replace('-', "_");
    let nearest = (top.into_iter().chain(tables).chain(keys))
        .map(|(name, advice)| (strsim::damerau_levenshtein(name, &typed), advice))
        .min_by_key(|(distance, _)| *distance);
    let advice = match nearest {
        Some((..=3, advice)) => format!("Did you mean {advice}?"),
        _ => "`softcm card show` lists them all".into(),
    };
    format!("there is no setting `{}` here. {advice}", excerpt(key))
}

/// A file that gives every setting of the card.
pub fn write_file(card: Card) -> String {
    format!("version = {VERSION}\n") + &write_settings(card, |_| Some(String::new()))
}

/// The start of a file that leaves some settings to its base.
pub(crate) fn write_head(base: Base) -> String {
    format!("version = {VERSION}\nbase = \"{}\"\n", base.name())
}

/// `remark` gives what follows a setting on its line, or `None` to leave the setting out.
pub(crate) fn write_settings(mut card: Card, remark: impl Fn(&str) -> Option<String>) -> String {
    let (mut text, mut last_section) = (String::new(), None);
    for Setting { section, name, value } in card.settings() {
        let Some(remark) = remark(name) else { continue };
        if last_section.replace(section) != Some(section) {
            text += &format!("\n[{}]\n", section.name());
        }
        // TOML's integers are signed, and no region can be longer than the largest.
        text += &match value {
            Value::Size(size) if *size > i64::MAX as u64 => {
                format!("{name} = \"unlimited\"{remark}\n")
            }
            _ => format!("{name} = {value}{remark}\n"),
        };
    }
    text
}
