//! The words of a line in a known-findings file. One with unusual characters is a JSON string.

use softcm_lab::text::printable;

fn is_bare(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:+=@?~".contains(c);
    !word.is_empty() && word.chars().all(is_plain)
}

/// Spells `word` so that [`split`] gives it back, and so that it stays text in a terminal.
pub(super) fn spell(word: &str) -> String {
    if is_bare(word) {
        return word.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        // An ASCII file means the same in whatever encoding an editor saves it.
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    format!("\"{}\"", word.chars().map(escape).collect::<String>())
}

/// Stops at a `#` that starts a word.
pub(super) fn split(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let (word, length) = match rest.chars().next() {
            Some('"') => quoted(rest)?,
            Some('<') => ("<".to_owned(), 1),
            _ => bare(rest)?,
        };
        words.push(word);
        rest = rest[length..].trim_start();
    }
    Ok(words)
}

/// The word that starts `text`, and how many bytes it takes there.
fn quoted(text: &str) -> Result<(String, usize), String> {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter();
    match strings.next() {
        Some(Ok(word)) => Ok((word, strings.byte_offset())),
        _ => Err(format!("{} lacks its closing \", or has a stray \\", shown(text))),
    }
}

fn bare(text: &str) -> Result<(String, usize), String> {
    let word = text.split(|c: char| c.is_whitespace() || c == '<').next().unwrap_or_default();
    if is_bare(word) {
        Ok((word.to_owned(), word.len()))
    } else {
        Err(format!("{} has unusual characters, so it needs straight double quotes", shown(word)))
    }
}

/// For an error message.
pub(super) fn shown(word: &str) -> String {
    format!("'{}'", printable(&word.chars().take(60).collect::<String>()))
}
