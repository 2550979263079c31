//! Known-findings files, and what their entries match.

use softcm_lab::trace::{Entry, Frame, Record};
use softcm_report::known::{FileError, KnownFile, MAX_FILE_LEN, Sighting, Sightings};

const SAMPLE: &str = include_str!("v1.known");

fn entries(bytes: &[u8]) -> Vec<String> {
    KnownFile::parse(bytes).unwrap().entries().map(ToString::to_string).collect()
}

/// Each frame is `FILE` or `FILE FUNCTION`.
fn crash(program: &str, fault: Option<&str>, frames: &[&str]) -> Sighting {
    let frame = |text: &&str| {
        let (module, function) = text.split_once(' ').map_or((*text, None), |(a, b)| (a, Some(b)));
        Frame {
            module: format!("/lib/{module}"),
            offset: 1,
            function: function.map(Into::into),
            source: None,
        }
    };
    let fault =
        fault.map(|rule| Entry::Fault { rule: rule.into(), object: None, local: 0, remote: 0 });
    let mut seen = Sightings::default();
    for entry in
        [Entry::Process { command: vec![program.into()], host: None }].into_iter().chain(fault)
    {
        seen.follow(&Record { time: 0, pid: 7, namespace: 0, tid: 7, entry, stack: Vec::new() });
    }
    seen.of_crash(7, libc::SIGSEGV, &frames.iter().map(frame).collect::<Vec<_>>())
}

fn recognises(file: &str, sighting: &Sighting) -> bool {
    KnownFile::parse(file.as_bytes()).unwrap().recognise(sighting)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected: Vec<_> =
        SAMPLE.lines().skip(2).map(|it| it.split("  #").next().unwrap()).collect();
    for text in [
        SAMPLE.to_owned(),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', " \t\n\n  "),
        SAMPLE.replace(" at ", "\tAT\u{a0} ").replace("crash", "Crash").replace(" < ", "<"),
        SAMPLE.replace("version 1\n", "").trim_end().to_owned(),
        format!("\u{feff}{SAMPLE}\u{1a}"),
    ] {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        for bytes in
            [text.bytes().collect::<Vec<_>>(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(entries(&bytes), expected, "{text:?}");
        }
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_the_cause() {
    for (line, cause) in [
        ("crush in a", "'crush' is not"),
        ("crash", "'in PROGRAM' is missing"),
        ("crash in a from", "'from' is out of place"),
        ("crash in a from f at g", "'at' is out of place"),
        ("crash in a with kill:REP in a", "'in' is out of place"),
        ("crash in a with kil:REP", "the nearest valid rule is 'kill:REP'"),
        ("crash in \"a", "lacks its closing"),
        ("crash in “a”", "straight double quotes"),
        ("crash in a from f,g", "unusual characters"),
        ("<<<<<<< HEAD", "'<' is not"),
    ] {
        let error = KnownFile::parse(format!("\r\n{line}").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("line 2: ") && error.contains(cause), "{error}");
    }
    assert!(matches!(KnownFile::parse(b"version 2\nnew"), Err(FileError::Version(_))));
    assert!(matches!(KnownFile::parse(&vec![b'\n'; MAX_FILE_LEN + 1]), Err(FileError::TooLong)));
}

#[test]
fn an_entry_names_the_programs_own_functions_however_they_were_compiled() {
    let frames = [
        "libc.so.6 abort",
        "a std::rt::abort",
        "a f.part.0",
        "a f",
        "a g [clone .cold]",
        "a h",
        "a main",
    ];
    let bug = crash("a", Some("kill:REP"), &frames);
    assert_eq!(bug.signature().to_string(), "crash in a from f < g < h");
    for (entry, matches) in [
        ("crash in a from f", true),
        ("crash in a from f < g < h < main", true),
        ("crash in a from g", false),
        ("crash in a from f < h", false),
        ("crash in b from f", false),
        ("hang in a", false),
    ] {
        assert_eq!(recognises(entry, &bug), matches, "{entry}");
    }
}

#[test]
fn a_stripped_programs_entry_names_the_call_and_the_rule() {
    let bug =
        crash("a", Some("kill:REP@2 in b"), &["librdmacm.so.1 rdma_destroy_id", "a", "a main"]);
    let entry = "crash in a at rdma_destroy_id with \"kill:REP@2 in b\"";
    assert_eq!(bug.signature().to_string(), entry);
    for (from, to, matches) in [
        ("@2 in b", "", true),
        ("@2", "@1-3", true),
        ("@2", "@1", false),
        ("in b", "in a", false),
        ("kill", "drop", false),
        ("rdma_destroy_id", "rdma_accept", false),
    ] {
        assert_eq!(recognises(&entry.replace(from, to), &bug), matches, "{to}");
    }
}

#[test]
fn a_known_bug_is_known_under_another_fault_by_its_backtrace() {
    let mut file = KnownFile::parse(b"crash in a with kill:REP").unwrap();
    let under = |rule, frames| crash("a", Some(rule), frames);
    assert!(!file.recognise(&under("drop:REP", &["a", "a"])));
    assert!(
        file.recognise(&under("kill:REP", &["a", "a"])) && file.recognise(&under("kill:REP", &[]))
    );
    assert!(file.recognise(&under("drop:REP", &["a", "a"])));
    assert!(
        !file.recognise(&under("drop:REP", &["a"])) && !file.recognise(&under("drop:REP", &[]))
    );
}

#[test]
fn adding_keeps_what_was_there_and_any_name_stays_text() {
    let names = ["a \"b\" #c", "\x1b[2J\n\u{2028}é😀\\", "", "<", "in"];
    let bugs = names.map(|name| crash(name, None, &[&format!("a {name}")]));
    let old = SAMPLE.replace('\n', "\r\n");
    let (text, added) = KnownFile::parse(old.trim_end().as_bytes()).unwrap().extended(&bugs);
    assert!(added == bugs.len() && text.starts_with(&old), "{text}");
    assert!(text.split("\r\n").flat_map(str::bytes).all(|byte| (b' '..=b'~').contains(&byte)));
    let mut file = KnownFile::parse(text.as_bytes()).unwrap();
    assert_eq!(file.extended(&bugs), (text, 0));
    assert!(bugs.iter().all(|bug| file.recognise(bug)));
    assert_eq!(file.unmatched().map(|(line, _)| line).collect::<Vec<_>>(), [3, 4, 5, 6, 7]);
}
