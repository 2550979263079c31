//! Reading and playing sequences. `conformance/sequences/run check` compares the answers with Linux's.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_lab::trace::{Entry, Trace};
use softcm_play::{FileError, MAX_FILE_LEN, Played, parse_file, play};

const SAMPLE: &str = include_str!("samples/v1.txt");
/// The ids `c` and `r1`, with the REP sent.
const ACCEPTED: &str =
    "create l A;bind l dev:1;listen l;create c B;resolve c dev:1;route c;connect c;drain;accept r1";

fn play_all(bytes: &[u8]) -> Vec<Played> {
    parse_file(bytes).unwrap().iter().map(|sequence| play(sequence).unwrap()).collect()
}

/// Plays steps that are parted by `;`.
fn played(steps: &str) -> Played {
    play_all(steps.replace(';', "\n").as_bytes()).remove(0)
}

/// The last answer to `steps`, which follow the client's reading of the REP.
fn after_reply(steps: &str) -> String {
    played(&format!("{ACCEPTED};drain;{steps}")).answers.pop().unwrap().text
}

fn ladder(played: &Played) -> String {
    softcm_report::render::terminal(&Trace::read(played.trace.as_bytes()).unwrap(), false)
}

#[test]
fn the_sample_of_version_1_gets_the_answers_that_it_names() {
    let sequences = parse_file(SAMPLE.as_bytes()).unwrap();
    let answers = play_all(SAMPLE.as_bytes()).into_iter().flat_map(|played| played.answers);
    let pairs = sequences.iter().flat_map(|sequence| &sequence.lines).zip(answers);
    let checked: Vec<_> =
        pairs.filter_map(|(line, answer)| Some((line.expected.clone()?, answer.text))).collect();
    assert_eq!(checked.len(), 5);
    checked.iter().for_each(|(expected, got)| assert_eq!(expected, got));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_spaced() {
    let utf16 = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 6] = [
        utf16,
        format!("\u{feff}{}\u{1a}", SAMPLE.replace('\n', "\r\n")).into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace(' ', " \t\u{a0}").replace('\n', "  # é\n\n  ").into(),
        SAMPLE.replace("data=20", "DATA = 0x14").replace("hold DREQ", "Hold dreq").into(),
        SAMPLE.trim_start_matches("version 1").trim().into(),
    ];
    let traces =
        |bytes| play_all(bytes).into_iter().map(|it| (it.answers, it.trace)).collect::<Vec<_>>();
    forms.iter().for_each(|form| assert_eq!(traces(form), traces(SAMPLE.as_bytes())));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let many_ids: String = (0..65).map(|number| format!("create id{number}\n")).collect();
    for (text, complaint) in [
        ("", "holds no step"),
        ("sequence a\n# nothing", "holds no step"),
        ("version 2\ndrain", "version 1, not '2'"),
        ("drain\n\nconect c", "line 3: 'conect' is not a step; did you mean 'connect'?"),
        ("rdma_accept r1", "did you mean 'accept'?"),
        ("\u{1b}[2J", r"'\u{1b}[2J' is not a step"),
        ("connect", "connect: an id is missing"),
        ("create C", "'C' is not an id"),
        ("create c E", "channel 'E' is not one of A, B, C, D"),
        ("bind c 10.0.0.1", "host '10.0.0.1' is not one of dev,"),
        ("bind c dev:7174", "port '7174' is not a number from 0 to 7"),
        ("connect c data=256", "data: '256' is not a number from 0 to 255"),
        ("connect c data=1 data=2", "unexpected argument 'data=2'"),
        ("wait 1,000", "'1,000' is not a number"),
        ("wait 3600001", "from 0 to 3600000"),
        ("hold DREQ c", "unexpected argument 'c'"),
        ("drop ACK", "'ACK' is not one of REQ, MRA"),
        ("drop RTU count=0", "neither all nor a number from 1"),
        ("drain ->", "no answer follows"),
        ("sequence\ndrain", "name has 1 to 200"),
        (&"drain\n".repeat(1001), "line 1001: a sequence has at most 1000 steps"),
        (&many_ids, "line 65: a sequence has at most"),
        (&" ".repeat(MAX_FILE_LEN + 1), "at most 1048576 bytes"),
    ] {
        let error = parse_file(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    let twice = play(&parse_file(b"create c\ncreate c").unwrap()[0]);
    assert_eq!(twice, Err(FileError::Line { line: 2, cause: "create: 'c' exists already".into() }));
}

#[test]
fn messages_are_held_dropped_and_released_as_the_steps_say() {
    for (steps, answer) in [
        ("hold RTU;establish c;drain", "nothing"),
        ("hold RTU from=r1;establish c;drain", "A: ESTABLISHED r1"),
        ("hold from=c;establish c;disconnect c;release DREQ;release;drain", "A: DISCONNECTED r1"),
        ("hold;establish c;release RTU;drain;disconnect c;drain", "nothing"),
        ("hold;establish c;drop RTU;release;drain", "nothing"),
        ("drop RTU;establish c;wait 4096;drain", "A: ESTABLISHED r1"),
        ("drop RTU count=2;establish c;wait 4096;drain", "nothing"),
        (
            "drop RTU count=all;establish c;wait 9000;release RTU;wait 4096;drain",
            "A: ESTABLISHED r1",
        ),
        ("hold REJ from=c;destroy c;drain", "nothing"),
        ("release", "nothing"),
    ] {
        assert_eq!(after_reply(steps), answer, "{steps}");
    }
}

#[test]
fn the_answer_to_a_lookup_has_a_sender_too() {
    let steps = ACCEPTED.replace(" A;", " A udp;").replace(" B;", " B udp;");
    let played = played(&format!("hold from=r1;{steps}"));
    assert_eq!(played.answers.last().unwrap().held, ["SIDR_REP from r1"]);
}

#[test]
fn a_rule_that_meets_no_message_is_reported() {
    let played = played(&format!("hold DREP;drop REJ;duplicate REP;{ACCEPTED};release DREP"));
    assert_eq!(played.unused_lines, [1, 2]);
}

#[test]
fn the_ladder_shows_which_copy_of_a_message_was_lost() {
    let drawn = ladder(&played(&format!("{ACCEPTED};drop RTU;establish c;wait 5000")));
    let arrows: Vec<_> =
        drawn.lines().filter_map(|line| line.split('|').nth(1)).map(str::trim).collect();
    let arrows: Vec<_> = arrows.into_iter().filter(|arrow| !arrow.is_empty()).collect();
    let expected = [
        "----- REQ ------->",
        "<------ REP ------",
        "----- RTU ------X",
        "<--- REP again ---",
        "-- RTU again ---->",
    ];
    assert_eq!(arrows, expected);
    for row in ["rdma_connect |", "| CONNECT_REQUEST", "| new id from id 1", "4096.000"] {
        assert!(drawn.contains(row), "{row} is not in {drawn}");
    }
}

#[test]
fn every_record_of_the_simulator_is_one_that_a_trace_knows() {
    let steps = "hold;establish c;release;notify r1;reject c;disconnect c;destroy c;create m C udp;\
                 bind m dev;join m group1;leave m group1;unplug";
    let trace = Trace::read(played(&format!("{ACCEPTED};{steps}")).trace.as_bytes()).unwrap();
    let has = |wanted: fn(&Entry) -> bool| trace.records.iter().any(|record| wanted(&record.entry));
    assert!(!has(|entry| *entry == Entry::Unknown));
    assert!(has(|entry| matches!(entry, Entry::Failed { errno: 106, .. })));
    assert!(has(|entry| matches!(entry, Entry::Fault { rule, .. } if rule == "release:RTU")));
    assert!(has(|entry| matches!(entry, Entry::DeviceRemoved { .. })));
}

fn any_step() -> impl Strategy<Value = String> {
    let on_id =
        "(destroy|listen|route|connect|accept|establish|reject|disconnect|notify|query-route)";
    let steps = format!(
        "{on_id} (l|c|r1|r2)|migrate (l|c|r1) [AB]|(get|close) [AB]|drain|unplug|plug|wait [1-9]000|\
         (hold|release|drop|duplicate)( (REQ|REP|RTU|REJ|DREQ|DREP))?( from=(c|r1))?"
    );
    proptest::string::string_regex(&steps).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_steps_give_the_same_drawable_trace_twice(steps in prop::collection::vec(any_step(), 1..25)) {
        let steps = format!("{ACCEPTED};{}", steps.join(";"));
        let first = played(&steps);
        prop_assert!(ladder(&first).contains("Connection 1"));
        prop_assert_eq!(first, played(&steps));
    }
}
