//! Any bytes are a card or an error that can be shown, and a card means the same once printed.

#![no_main]

use softcm_card::{Card, parse_file, write_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match parse_file(bytes) {
    Ok(card) => {
        assert_eq!(Card::from_variable(&card.to_variable()), Some(card));
        let printed = write_file(card);
        assert_eq!(parse_file(printed.as_bytes()).map(write_file), Ok(printed));
        // No product of its limits overflows.
        card.attributes(0);
    }
    Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
});
