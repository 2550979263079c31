//! `--card`, `--seed`, `softcm card`, and the faults on work in flight, with the cases of `cards.c`.

use crate::support::shell;

#[track_caller]
fn prints(script: &str, wanted: &str) {
    shell(script).succeeds_silently().that(|outcome| outcome.out == wanted);
}

#[test]
fn only_the_strict_card_is_awkward() {
    for case in [
        "buffer_is_read_late_without_a_poll",
        "reply_passes_its_send",
        "finished_sends_hold_their_slots",
        "large_send_arrives_though_keys_differ",
        "registration_is_counted",
    ] {
        prints(&format!("softcm run --private --card strict -- cards {case}"), "yes\n");
        prints(&format!("softcm run --private -- cards {case}"), "no\n");
    }
}

#[test]
fn a_failing_run_prints_the_seed_that_its_programs_had() {
    let script = "softcm run --card strict --private -- sh -c 'printenv SOFTCM_CARD; exit 3'";
    let drawn = shell(script).exits(3);
    let seed = drawn.out.strip_prefix("seed=").unwrap().split(',').next().unwrap().to_owned();
    drawn.says(&format!("use --card strict --seed {seed}\n"));
    shell("softcm run --card strict --seed 7 --private -- false").exits(1).says("seed 7");
    shell("softcm run --card strict --private -- true").succeeds_silently();
    shell("softcm run --card default --private -- false").that(|it| it.errors.is_empty());
    shell("softcm run --seed 7 -- true").exits(125).says("--card");
}

#[test]
fn an_inner_run_has_the_outer_ones_card_unless_it_names_another() {
    let inline = |flags| {
        format!(
            "softcm run --private --card strict -- softcm run --private {flags} -- \
             softcm card show | grep max_inline"
        )
    };
    prints(&inline(""), "max_inline_data = 101\n");
    prints(&inline("--card default"), "max_inline_data = 1024\n");
}

#[test]
fn a_card_comes_back_through_ibv_devinfo() {
    let script = r#"
        printf 'version = 1\nbase = "strict"\n[limits]\nmax_sge = 3\nactive_mtu = 1024\n' > mine.toml
        printf 'max_mw = 0\n[verbs]\natomics = false\n' >> mine.toml
        softcm run --private --card mine.toml -- ibv_devinfo -v | softcm card import --base strict > back.toml
        diff <(softcm card show mine.toml) <(softcm card show back.toml)
        grep -e max_sge\  -e active_mtu back.toml"#;
    prints(script, "max_sge = 3\nactive_mtu = 1024\n");
}

#[test]
fn a_bad_card_stops_the_run_before_it_starts() {
    shell("printf 'version = 1\n[limits]\nmax_sge = 64' > c.toml; softcm run --card c.toml -- echo ran")
        .exits(125)
        .says("c.toml: line 3: max_sge is 64, and must be a whole number from 1 to 32")
        .that(|outcome| outcome.out.is_empty());
    shell("softcm run --card stirct -- true").exits(125).says("stirct is not strict, default, or");
    shell("softcm card show /dev/zero").exits(125).says("at most");
    shell("softcm run --private -- ibv_devinfo | softcm card import").exits(125).says("devinfo -v");
}

#[test]
fn faults_act_on_work_in_flight_without_holding_up_the_caller() {
    for card in ["default", "strict"] {
        for (flags, case, wanted) in [
            ("late=200ms:send", "wait_for_the_send", "send 0\nafter 200 ms: yes\nreceive 0\n"),
            ("late=600s:send", "give_up_at_once", "send 5\nreceive 5\n"),
            ("late-ack=200ms:send", "wait_for_the_send", "send 0\nafter 200 ms: yes\nreceive 0\n"),
            ("late-ack=600s:send", "give_up_once_it_has_arrived", "receive 0\nsend 5\n"),
            (
                "lose:send --time-scale 15",
                "wait_for_the_send",
                "send 12\nafter 200 ms: yes\nreceive 5\n",
            ),
        ] {
            let run = format!("softcm run --private --card {card} --fault {flags} -- cards {case}");
            prints(&run, wanted);
        }
    }
}
