//! Any text is a flag's value or an error that can be shown, and a value means the same once printed.

#![no_main]

use softcm_lab::cluster::{HostName, Probability};
use softcm_lab::fault::{Rule, Time};
use softcm_report::sweep::{Pattern, Shard};
use std::fmt::{Debug, Display};
use std::str::FromStr;

fn read<T: FromStr<Err: Display>>(text: &str) -> Option<T> {
    let shown = |error: &T::Err| assert!(!error.to_string().contains('\x1b'), "{error}");
    text.parse().inspect_err(shown).ok()
}

fn read_twice<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) {
    if let Some(value) = read::<T>(text) {
        assert_eq!(read(&value.to_string()), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    read_twice::<HostName>(text);
    read_twice::<Probability>(text);
    read_twice::<Time>(text);
    let rule: Rule = "drop:REQ@1 in server".parse().unwrap();
    read::<Shard>(text).map(|shard| shard.has(&rule));
    read::<Pattern>(text).map(|pattern| pattern.matches(&rule));
});
