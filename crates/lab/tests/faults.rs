//! The rule language, fault files and the choice of occurrence.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softcm_lab::fault::{
    Counters, FileError, MAX_FILE_LEN, Origin, Point, Rule, Schedule, parse_file,
};
use softcm_wire::cm::Kind;

const SAMPLE: &str = include_str!("samples/v1.faults");
const REQ: Point = Point::Message(Kind::Req);

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

#[test]
fn rules_are_written_as_they_are_read() {
    for text in [
        "drop:RTU",
        "drop:REQ@1",
        "duplicate:REP",
        "delay=200ms:DREP",
        "delay=1500us:ibv_reg_mr@3-",
        "reject=10:REQ@1-4",
        "burst=8:REQ",
        "kill:REP",
        "remove-device:ESTABLISHED",
        "addr-change:ESTABLISHED",
        "unreachable:DISCONNECTED",
        "port-down:write@3",
        "late=5ms:send",
        "lose:write@2 in a#parent",
        "kill:REP in a#child2 -x",
        "late-ack=1s:atomic",
        "port-flap=50ms:ESTABLISHED",
        "drop:TIMEWAIT_EXIT",
        "port-up:DISCONNECTED",
        "partition:REP host a",
        "partition=a,b,one-way,rail=1,2s:write@100 host a on softcm1",
        "shape=a,loss=2%,delay=5ms,reorder=0.5%:ESTABLISHED",
        "heal:send@3",
        "host-pause=b,100ms:rdma_accept@1",
        "host-resume=b:RTU",
        "host-kill:CONNECT_REQUEST",
        "fail=ENOMEM:ibv_create_qp@2",
        "fail=EHOSTUNREACH:resolve-addr",
        "wc=RETRY_EXC_ERR:send@100",
        "delay=1ms:rdma_destroy_id@2 on softcm1 port 7471 after warm@up:1 in a on b",
        "kill:recv@2 in rping#2 -c -a ::1 in user@host",
    ] {
        assert_eq!(rule(text).to_string(), text);
    }
    assert_eq!(
        rule(" delay = 0.2 s : DREP @ 1\tin  ./bin/rping "),
        rule("delay=200ms:DREP@1 in rping")
    );
}

#[test]
fn only_names_that_the_user_chose_have_a_letter_case() {
    assert_eq!(
        rule("FAIL=enomem:IBV_Reg_Mr AFTER Warm ON Card IN Server -X").to_string(),
        "fail=ENOMEM:ibv_reg_mr on Card after Warm in Server -X"
    );
    assert_eq!(rule("UNREACHABLE:unreachable").to_string(), "unreachable:UNREACHABLE");
    assert_eq!(rule("Delay=5MS:rtu").to_string(), "delay=5ms:RTU");
}

#[test]
fn a_refusal_names_the_cause_and_the_nearest_rule() {
    for (typed, cause, nearest) in [
        ("dorp:REQ", "\"dorp\" is not an action", "drop:REQ"),
        ("dup:REP", "not an action", "duplicate:REP"),
        ("drop:RTUU", "\"RTUU\" is not a point", "drop:RTU"),
        ("unreachable:DISCONECTED", "not a point", "unreachable:DISCONNECTED"),
        ("drop:REQ port 0", "1 to 65535", "drop:REQ port 1"),
        ("drop:REQ on softcm1:1", "not a device's name", "drop:REQ on softcm1"),
        ("drop:REQ after a after b", "at most once", "drop:REQ after a"),
        ("drop:REQ after", "at most once", "drop:REQ"),
        ("fail=EIO:ibv_dereg_mr", "calls that destroy nothing", "fail=EIO:ibv_reg_mr"),
        ("drop REQ", "ACTION:POINT", "drop:REQ"),
        ("REQ:drop", "comes before", "drop:REQ"),
        ("drop:REQ@0", "counting from 1", "drop:REQ@1"),
        ("drop:REQ@3-2", "not an occurrence", "drop:REQ@3"),
        ("drop=3:REQ", "takes no value", "drop:REQ"),
        ("delay:REQ", "needs a value", "delay=200ms:REQ"),
        ("delay=50:REQ", "unit", "delay=50ms:REQ"),
        ("delay=2sec:REQ", "unit", "delay=2s:REQ"),
        ("delay=99999s:REQ", "3600s", "delay=200ms:REQ"),
        ("port-flap:REQ", "needs a value", "port-flap=200ms:REQ"),
        ("port-flap=5:REQ", "an outage's unit", "port-flap=5ms:REQ"),
        ("port-down=1s:REQ", "takes no value", "port-down:REQ"),
        ("reject=70000:REQ", "1 to 65535", "reject=28:REQ"),
        ("reject=8:DREQ", "applies to REQ, REP and SIDR_REQ", "drop:DREQ"),
        ("drop:REJECTED", "applies to messages", "drop:REJ"),
        ("drop:ibv_reg_mr", "applies to messages", "fail=ENOMEM:ibv_reg_mr"),
        ("fail=12:ibv_reg_mr", "by its name", "fail=ENOMEM:ibv_reg_mr"),
        ("fail=ENOMEN:create_cq", "not an error name", "fail=ENOMEM:ibv_create_cq"),
        // As near to ibv_create_qp. Of equals, the first in the list is offered.
        ("fail=ENOMEN:create_qp", "not an error name", "fail=ENOMEM:rdma_create_qp"),
        ("fail=EINVAL:connect", "not a point", "fail=EINVAL:rdma_connect"),
        ("fail=EIO:resolve_addr", "not a point", "fail=EIO:resolve-addr"),
        ("wc=IBV_WC_REM_OP_ERR:send", "not a completion error", "wc=REM_OP_ERR:send"),
        ("remove_device:RDMA_CM_EVENT_ESTABLISHED", "not an action", "remove-device:ESTABLISHED"),
        ("kill:REP in", "PROGRAM", "kill:REP"),
        ("kill:REP in rping#0", "K from 1", "kill:REP"),
    ] {
        let error = typed.parse::<Rule>().unwrap_err();
        assert!(error.to_string().contains(cause), "{typed}: {error}");
        assert_eq!(error.nearest.to_string(), nearest, "{typed}");
    }
    let long = "drop:REQ in x ".repeat(1000).parse::<Rule>().unwrap_err();
    assert!(long.to_string().starts_with("a rule has at most 400 characters"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_nearest_rule_is_valid(
        text in "(drop|delay=|wc=RETRY|reject=300|fail=|\\PC{0,5})[:=]?(REQ|recv|SIDR_REQ|\\PC{0,5})\
                 (@[0-9-]{0,3})?( (on|port|after) \\PC{0,3}){0,2}( in \\PC{0,6})?"
    ) {
        let valid = text.parse::<Rule>().unwrap_or_else(|error| *error.nearest);
        prop_assert_eq!(valid.to_string().parse::<Rule>(), Ok(valid));
    }

    #[test]
    fn the_nearest_rule_for_a_cluster_is_valid(
        text in "(partition|shape|heal|host-pause|host-kill)=?\
                 ((a|b|one-way|rail=[0-9]|loss=[0-9.]{1,3}%?|delay=[0-9]ms|[0-9]s|\\PC{0,3}),?){0,4}\
                 :REQ( host \\PC{0,3})?"
    ) {
        let valid = text.parse::<Rule>().unwrap_or_else(|error| *error.nearest);
        prop_assert_eq!(valid.to_string().parse::<Rule>(), Ok(valid));
    }

    #[test]
    fn no_file_panics(bytes in proptest::collection::vec(any::<u8>(), 0..40)) {
        prop_assert!(parse_file(&bytes).is_err());
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = [
        "reject=10:REQ@1-2",
        "delay=200ms:REP",
        "drop:RTU",
        "fail=ENOMEM:ibv_create_qp@2 in rping#1 -s",
        "wc=RETRY_EXC_ERR:send@100",
    ]
    .map(rule);
    for text in [
        SAMPLE.to_owned(),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', " \t\n  "),
        SAMPLE.replace(' ', "\u{a0}"),
        SAMPLE.replace("version 1\n", "").trim_end().to_owned(),
        format!("\u{feff}{SAMPLE}\u{1a}"),
    ] {
        let encodings: [Vec<u8>; 5] = [
            text.bytes().collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ];
        for bytes in encodings {
            assert_eq!(parse_file(&bytes).unwrap(), expected, "{bytes:?}");
        }
    }
    let latin1: Vec<u8> = SAMPLE.chars().map(|c| u8::try_from(c).unwrap_or(0x97)).collect();
    assert_eq!(parse_file(&latin1).unwrap(), expected);
}

#[test]
fn a_bad_file_is_refused() {
    let error = parse_file(b"# one\r\ndrop:REQ\r\ndrop:RUT\r\n").unwrap_err().to_string();
    assert_eq!(error, "line 3: \"RUT\" is not a point; the nearest valid rule is 'drop:RTU'");
    assert_eq!(parse_file(b"version 2\nnew:REQ"), Err(FileError::Version("2".into())));
    assert_eq!(parse_file(b"# nothing\n"), Err(FileError::Empty));
    assert_eq!(parse_file(&vec![b'\n'; MAX_FILE_LEN + 1]), Err(FileError::TooLong));
}

#[test]
fn occurrences_are_counted_over_the_processes_that_a_rule_names() {
    let rules =
        ["drop:REQ@2-3", "kill:REQ@1 in ping#2 -c", "drop:REP", "drop:REQ in pong"].map(rule);
    let counters: [Counters; 4] = Default::default();
    let [server, first, second] = ["./ping -s", "ping -v -c", "/bin/ping -c"]
        .map(|line| join(&rules, &counters, &words(line)));
    let fired = |schedule: &Schedule| -> Vec<_> {
        schedule.reach(REQ, |_, _| true).iter().map(|firing| firing.rule.action.name()).collect()
    };
    assert!(fired(&first).is_empty());
    assert_eq!(fired(&server), ["drop"]);
    assert_eq!(fired(&second), ["drop", "kill"]);
    assert!(fired(&second).is_empty());

    let why = |index: usize| rules[index].why_unfired(counters[index].tally());
    assert_eq!(why(0), None);
    assert_eq!(why(2).unwrap(), "REP never occurred");
    assert_eq!(why(3).unwrap(), "no process that used RDMA matched 'pong'");
}

#[test]
fn a_burst_goes_when_it_is_full_or_the_rule_is_spent() {
    let (rules, counters) = ([rule("burst=2:REQ@1-3")], [Counters::default()]);
    let schedule = join(&rules, &counters, &words("client"));
    let first = schedule.reach(REQ, |_, _| true)[0];
    assert!(!first.has_gathered());
    let second = schedule.reach(REQ, |_, _| true)[0];
    assert!(first.has_gathered() && second.has_gathered());
    assert!(schedule.reach(REQ, |_, _| true)[0].has_gathered());
}

#[test]
fn a_refusal_shows_control_characters_as_text() {
    let refusal = "drip:RTU in a\x1b[2J".parse::<Rule>().unwrap_err().to_string();
    assert!(refusal.ends_with(r"'drop:RTU in a\u{1b}[2J'"), "{refusal}");
}

fn join<'a>(rules: &'a [Rule], counters: &'a [Counters], command: &[String]) -> Schedule<'a> {
    let mut schedule = Schedule::default();
    for (position, (rule, counters)) in rules.iter().zip(counters).enumerate() {
        schedule.add(position, rule, counters, (command, Origin::Parent));
    }
    schedule
}
