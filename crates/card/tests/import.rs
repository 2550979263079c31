//! Making a card from the output of `ibv_devinfo -v`. The sample is softcm's own, on the strict card.

use softcm_abi::Mtu;
use softcm_card::{Base, Card, import, parse_file};

const SAMPLE: &str = include_str!("samples/strict.devinfo");

fn card_of(text: &str, device: Option<&str>) -> Result<Card, String> {
    let imported = import(text.as_bytes(), device, Base::Strict).map_err(|it| it.to_string())?;
    Ok(parse_file(imported.file.as_bytes()).unwrap())
}

/// The sample, with these values. `None` takes a line out.
fn with(changes: &[(&str, Option<&str>)]) -> String {
    let change = |line: &str| match changes
        .iter()
        .find(|(name, _)| line.trim_start().starts_with(&format!("{name}:")))
    {
        Some((name, value)) => value.map(|value| format!("\t{name}:\t{value}\n")),
        None => Some(format!("{line}\n")),
    };
    SAMPLE.lines().filter_map(change).collect()
}

#[test]
fn the_limits_come_from_the_text_and_the_rest_from_the_base() {
    assert_eq!(card_of(SAMPLE, None), Ok(Card::STRICT));
    let file = import(SAMPLE.as_bytes(), None, Base::Default).unwrap().file;
    let card = parse_file(file.as_bytes()).unwrap();
    let shown =
        |card: Card| (card.max_sge, card.max_message, card.max_cq_depth, card.can_resize_srq);
    assert_eq!(shown(card), shown(Card::STRICT));
    assert_eq!((card.max_inline, card.holds_send_slots), (1024, false));
}

#[test]
fn pasted_text_reads_alike() {
    for text in [
        SAMPLE.replace('\t', "        "),
        SAMPLE.replace('\t', "\u{a0}").replace('\n', " \r\n"),
        SAMPLE.replace('\t', ""),
        SAMPLE.replace('\n', "\n> "),
        format!("$ ibv_devinfo -v\nlibibverbs: Warning: no driver\n```\n{SAMPLE}```\n$ "),
        SAMPLE.replace("tag matching not supported", "max_ops:\t32768\n\tmax_sge:\t1"),
        with(&[("num_comp_vectors", None), ("device_cap_flags_ex", None)]),
        with(&[("max_sge_rd", Some("0")), ("max_mw", Some("0"))]),
        SAMPLE.to_owned() + &with(&[("hca_id", Some("twin"))]),
    ] {
        assert_eq!(card_of(&text, None), Ok(Card::STRICT), "{text}");
    }
}

#[test]
fn a_limit_above_softcms_is_lowered_and_named() {
    let text = with(&[("max_sge", Some("60")), ("max_ah", Some("-1")), ("max_pd", Some("7"))]);
    let imported = import(text.as_bytes(), None, Base::Strict).unwrap();
    assert_eq!(imported.lowered, ["max_sge", "max_ah"]);
    assert!(imported.file.contains("max_sge = 32 # The device has 60.\n"));
    assert_eq!(card_of(&text, None), Ok(Card { max_sge: 32, max_pd: 7, ..Card::STRICT }));
}

#[test]
fn what_a_device_lacks_the_card_lacks() {
    let text = with(&[
        ("atomic_cap", Some("ATOMIC_NONE (0)")),
        ("device_cap_flags", Some("0x00002000")),
        ("max_mw", Some("0")),
        ("max_srq", Some("0")),
        ("max_srq_wr", None),
        ("max_srq_sge", None),
    ]);
    let wanted = Card {
        has_atomics: false,
        can_resize_srq: true,
        max_windows: 0,
        max_srq: 0,
        max_srq_depth: 0,
        max_srq_sge: 0,
        ..Card::STRICT
    };
    assert_eq!(card_of(&text, None), Ok(wanted));
}

#[test]
fn devices_that_differ_must_be_chosen_among() {
    let text = SAMPLE.to_owned() + &with(&[("hca_id", Some("other")), ("max_qp", Some("9"))]);
    assert!(card_of(&text, None).unwrap_err().contains("softcm0, other have different limits"));
    assert_eq!(card_of(&text, Some("other")), Ok(Card { max_qp: 9, ..Card::STRICT }));
    assert!(card_of(&text, Some("none")).unwrap_err().ends_with("only softcm0, other"));
}

#[test]
fn the_least_of_the_active_ports_counts() {
    for (state, mtu) in [("PORT_ACTIVE (4)", Mtu::B1024), ("PORT_DOWN (1)", Mtu::B4096)] {
        let second = with(&[("state", Some(state)), ("active_mtu", Some("1024 (3)"))]);
        let text = SAMPLE.to_owned() + &second[second.find("\t\tport:").unwrap()..];
        assert_eq!(card_of(&text, None), Ok(Card { mtu, ..Card::STRICT }));
    }
}

#[test]
fn text_that_is_cut_anywhere_is_refused_or_read_rightly() {
    let cuts = (0..SAMPLE.len()).filter_map(|end| card_of(&SAMPLE[..end], None).ok());
    assert!(cuts.inspect(|card| assert_eq!(*card, Card::STRICT)).count() > 0);
}

#[test]
fn bad_text_is_refused_with_its_line_and_the_cause() {
    let brief = "hca_id:\tsoftcm0\n\tphys_port_cnt:\t1\n\t\tport:\t1\n";
    for (text, wanted) in [
        (String::new(), "no line starts with `hca_id:`"),
        (brief.into(), "line 1: softcm0 is listed without its limits. Run `ibv_devinfo -v`"),
        (with(&[("max_cqe", None)]), "line 1: softcm0 has no max_cqe line"),
        (with(&[("max_msg_sz", None)]), "line 73: port 1 of softcm0 has no max_msg_sz line"),
        (with(&[("max_qp", Some("32,768"))]), "line 12: max_qp is `32,768`, which ibv_devinfo"),
        (with(&[("max_qp", Some("0"))]), "line 12: max_qp is 0, and softcm cannot model that"),
        (with(&[("max_qp", Some("1\nmax_qp: 2"))]), "line 13: max_qp is not as line 12 gave it"),
        (with(&[("active_mtu", Some("1024 (5)"))]), "line 76: active_mtu is `1024 (5)`"),
    ] {
        let refusal = card_of(&text, None).unwrap_err();
        assert!(refusal.starts_with(wanted), "{refusal}");
    }
}
