//! Text files that people edit, however an editor saved them.

/// The file's text, with every line ending as `\n`.
pub fn decode(bytes: &[u8]) -> String {
    // Files that were joined have a byte order mark in the middle; DOS ends a file with Ctrl-Z.
    characters(bytes)
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
        .replace("\r\n", "\n")
        .replace(['\r', '\u{2028}', '\u{2029}'], "\n")
}

/// A file starts with a byte order mark or with ASCII, so the places of the zero bytes show the
/// encoding.
fn characters(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, ..] => utf32(u32::from_be_bytes),
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => utf16(u16::from_be_bytes),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}
