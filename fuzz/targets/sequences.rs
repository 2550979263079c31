//! Any bytes are sequences or an error that can be shown. A sequence plays, and its trace can be drawn.

#![no_main]

use softcm_lab::trace::Trace;
use softcm_play::{parse_file, play};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut shown = String::new();
    let outcome = parse_file(bytes).and_then(|sequences| {
        sequences.iter().try_for_each(|sequence| {
            let played = play(sequence)?;
            assert_eq!(played.answers.len(), sequence.lines.len());
            shown += &sequence.name;
            shown.extend(sequence.lines.iter().map(|line| line.text.as_str()));
            shown += &softcm_report::render::terminal(
                &Trace::read(played.trace.as_bytes()).unwrap(),
                true,
            );
            Ok(())
        })
    });
    shown.extend(outcome.err().map(|error| error.to_string()));
    assert!(!shown.contains('\x1b'), "{shown:?} would drive a terminal");
});
