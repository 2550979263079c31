//! Keeps what users wrote from being taken for markup, terminal codes or shell syntax.

/// Writes control characters, and those that reorder text, as escapes.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}'..='\u{ffff}')
}

/// For HTML and XML, in text or in a quoted attribute. Line breaks stay.
pub(crate) fn markup(text: &str) -> String {
    let lines: Vec<String> = text.split('\n').map(printable).collect();
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(lines.join("\n"), |text, (c, entity)| text.replace(*c, entity))
}

/// One word for a shell. Bytes that a terminal must not see need bash's `$'…'`.
pub fn shell_word(word: &[u8]) -> String {
    match std::str::from_utf8(word) {
        Ok(text) if is_bare(text) => text.to_owned(),
        Ok(text) if !text.contains(is_unprintable) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

/// Whether a shell, a rule and a fault file all leave `word` as it is.
pub(crate) fn is_bare(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+=,:/@".contains(c))
}

/// Such as "1 event" or "3 events".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Such as "SIGSEGV".
pub fn signal_name(signal: i32) -> String {
    macro_rules! named {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    named!(SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGSEGV SIGPIPE SIGALRM SIGTERM SIGSYS)
}
