//! What the reader says of a damaged trace.

use softcm_lab::trace::Trace;

const SAMPLE: &str = include_str!("samples/v1.jsonl");

#[test]
fn a_damaged_line_is_named() {
    let refusal = |from, to| Trace::read(SAMPLE.replacen(from, to, 1).as_bytes()).unwrap_err();
    let header = refusal(r#""version":1"#, r#""version":"1""#).to_string();
    assert!(header.starts_with("line 1 ") && header.contains("expected u32"), "{header}");
    assert_eq!(
        refusal(r#""pid""#, r#""p""#).to_string(),
        "line 2 is not a record: missing field `pid`"
    );
}
