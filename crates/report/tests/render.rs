//! Reading and drawing a trace that version 1 wrote.

use softcm_lab::trace::{Entry, Trace};
use softcm_report::render::{html, pcap, terminal};
use softcm_wire::cm::MAD_LEN;

const SAMPLE: &str = include_str!("../../lab/tests/samples/v1.jsonl");

fn read(text: &str) -> Trace {
    Trace::read(text.as_bytes()).unwrap()
}

#[test]
fn the_samples_draw_as_they_did() {
    for (sample, ladder) in [
        (SAMPLE, include_str!("../../lab/tests/samples/v1.ladder")),
        (
            include_str!("../../lab/tests/samples/v1-cluster.jsonl"),
            include_str!("../../lab/tests/samples/v1-cluster.ladder"),
        ),
    ] {
        let trace = read(sample);
        assert!(trace.records.iter().all(|record| record.entry != Entry::Unknown));
        assert_eq!(terminal(&trace, false), ladder);
    }
}

#[test]
fn a_trace_cut_anywhere_keeps_its_whole_records() {
    for end in (SAMPLE.find('\n').unwrap() + 1..SAMPLE.len()).step_by(211) {
        let trace = read(&SAMPLE[..end]);
        assert_eq!(trace.records.len(), SAMPLE[..=end].matches('\n').count() - 1);
        assert_eq!(terminal(&trace, true).contains("cut short"), trace.torn);
    }
}

#[test]
fn later_records_are_skipped_and_later_versions_refused() {
    let later = format!("{SAMPLE}{}\n", r#"{"time_us":1,"pid":1,"type":"new","field":[1]}"#);
    assert_eq!(terminal(&read(&later), false), terminal(&read(SAMPLE), false));
    let refusal = Trace::read(SAMPLE.replacen(r#""version":1"#, r#""version":2"#, 1).as_bytes());
    assert!(refusal.unwrap_err().to_string().contains("version 1, not 2"));
}

#[test]
fn a_programs_name_stays_text() {
    let trace = read(&SAMPLE.replace("./client", r"<img src=x>\u001b[2J"));
    let page = html(&trace, "</title><img>");
    assert!(!page.contains("<img") && page.contains("&lt;img src=x&gt;"));
    assert!(!terminal(&trace, true).contains('\x1b'));
}

#[test]
fn a_capture_has_each_message_once() {
    // The file's header; then a frame's, Ethernet, IP, UDP, BTH, DETH, the message and the CRC.
    let (header, frame) = (24, 16 + 14 + 20 + 8 + 12 + 8 + MAD_LEN + 4);
    let sent = SAMPLE.matches(r#""way":"sent""#).count();
    assert_eq!(pcap(&read(SAMPLE)).len(), header + sent * frame);
}

#[test]
fn a_long_traces_page_keeps_the_trouble_and_says_what_it_leaves_out() {
    let call = r#"{"time_us":1,"pid":1,"type":"command","call":"rdma_listen","object":"id:2"}"#;
    let fault = r#"{"time_us":2,"pid":1,"type":"fault","rule":"kill:REP"}"#;
    let trace = read(&format!("{SAMPLE}{}{fault}\n", format!("{call}\n").repeat(30_000)));
    let page = html(&trace, "title");
    assert!(page.contains("fault kill:REP") && page.contains("Connection 1"));
    assert!(page.matches("<time>").count() <= 20_000 && page.contains("prints them all"));
    assert!(terminal(&trace, false).matches("id 2: rdma_listen").count() >= 30_000);
}
