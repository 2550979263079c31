//! Any bytes are rules or an error that can be shown, and a rule means the same once printed.

#![no_main]

use softcm_lab::fault::{Rule, parse_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let as_flag = String::from_utf8_lossy(bytes).parse().map(|rule: Rule| vec![rule]);
    let as_file = parse_file(bytes).map_err(|error| error.to_string());
    for outcome in [as_flag.map_err(|error| error.to_string()), as_file] {
        match outcome {
            Ok(rules) => {
                rules.into_iter().for_each(|rule| assert_eq!(rule.to_string().parse(), Ok(rule)));
            }
            Err(error) => assert!(!error.contains('\x1b'), "{error:?} would drive a terminal"),
        }
    }
});
