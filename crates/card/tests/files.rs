//! Card files: what they mean, however they were saved, and why bad ones are refused.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_abi::Mtu;
use softcm_card::{Card, FileError, MAX_FILE_LEN, parse_file, write_file};

const V1: &str = include_str!("samples/v1.toml");
const OF_V1: Card = Card {
    max_inline: 220,
    max_message: 1 << 31,
    max_region_size: u64::MAX,
    mtu: Mtu::B1024,
    can_resize_cq: true,
    counts_locked_memory: false,
    ..Card::STRICT
};

#[test]
fn a_file_of_version_1_reads_alike_however_it_was_saved() {
    let utf16 = format!("\u{feff}{V1}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        V1.into(),
        format!("\u{feff}{}\u{1a}", V1.replace('\n', "\r\n")),
        V1.replace('\n', "\r"),
        V1.replace(" = ", "\u{a0}=\t").replace('\n', "  \n  "),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(parse_file(&bytes), Ok(OF_V1), "{}", bytes.escape_ascii());
    }
}

#[test]
fn the_base_is_the_default_card_unless_the_file_says() {
    let card = parse_file(b"version = 1\nlimits.max_sge = 4");
    assert_eq!(card, Ok(Card { max_sge: 4, ..Card::DEFAULT }));
}

#[test]
fn a_card_that_is_shown_reads_back_the_same() {
    for card in [Card::DEFAULT, Card::STRICT, OF_V1] {
        assert_eq!(parse_file(write_file(card).as_bytes()), Ok(card));
    }
}

#[test]
fn the_docs_name_every_setting() {
    let docs = include_str!("../../../docs/cards.md");
    for setting in { Card::STRICT }.settings() {
        assert!(docs.contains(&format!("`{}`", setting.name)), "{}", setting.name);
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_the_cause() {
    for (old, new, wanted) in [
        ("version = 1", "", "line 1: a card file starts with `version = 1`"),
        ("version = 1", "version = 2", "line 2: this softcm reads `version = 1`, not 2"),
        ("\"strict\"", "\"mlx5\"", r#"line 3: base is "default" or "strict", not "mlx5""#),
        ("\"strict\"", "strict", "line 3: `base = strict` is not valid TOML"),
        (
            "220",
            "2000",
            "line 6: max_inline_data is 2000, and must be a whole number from 0 to 1024",
        ),
        ("220", "-1", "line 6: max_inline_data is -1, and must be"),
        ("220", "2.5", "line 6: max_inline_data is 2.5, and must be"),
        ("220", "true", "line 6: max_inline_data is true, and must be"),
        ("220", "0x1_0000_0001", "line 6: max_inline_data is 0x1_0000_0001, and must be"),
        ("1024", "1500", "line 9: active_mtu is 1500, and must be 256, 512, 1024, 2048 or 4096"),
        ("true", "1", "line 12: resize_cq is 1, and must be true or false"),
        (
            "[verbs]",
            "",
            "line 12: there is no setting `resize_cq` here. Did you mean resize_cq in [verbs]?",
        ),
        (
            "[behaviour]",
            "[behavior]",
            "line 14: there is no setting `behavior` here. Did you mean the table [behaviour]?",
        ),
        (
            "active_mtu = 1024",
            "base = 1",
            "line 9: there is no setting `base` here. Did you mean base, before",
        ),
        (
            "active_mtu",
            "link_speed",
            "line 9: there is no setting `link_speed` here. `softcm card show`",
        ),
        (
            "active_mtu",
            "max_msg_sz",
            "line 9: `max_msg_sz = 1024` is not valid TOML: duplicate key",
        ),
        ("[verbs]", "[[verbs]]", "line 11: write [verbs] as a table"),
        ("active_mtu", "\"\\u001b[2J\"", r"line 9: there is no setting `\u{1b}[2J` here"),
    ] {
        let refusal = parse_file(V1.replace(old, new).as_bytes()).unwrap_err().to_string();
        assert!(refusal.starts_with(wanted), "{refusal}");
    }
    assert_eq!(parse_file(include_bytes!("samples/strict.devinfo")), Err(FileError::Devinfo));
    assert_eq!(parse_file(&vec![b' '; MAX_FILE_LEN + 1]), Err(FileError::TooLong));
    assert!(parse_file(format!("a = {}", "[".repeat(100_000)).as_bytes()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_gives_a_card_or_a_safe_message(at in 0..V1.len(), damage in any::<[u8; 3]>()) {
        let mut bytes = V1.as_bytes().to_vec();
        bytes.splice(at..=at, damage);
        match parse_file(&bytes) {
            Ok(card) => prop_assert_eq!(Card::from_variable(&card.to_variable()), Some(card)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
