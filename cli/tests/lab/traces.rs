//! Traces of real runs, and `softcm ls`.

use crate::support::shell;

#[test]
fn tshark_decodes_a_traced_rping() {
    let names =
        ["ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest", "DisconnectReply"];
    let decoded = shell(
        "softcm run --private --trace t -- stock-pair rping
         softcm trace pcap t -o t.pcap
         tshark -r t.pcap -o ip.check_checksum:TRUE -V",
    )
    .exits(0)
    .that(|decoded| !decoded.out.contains("Malformed") && !decoded.out.contains("(Error/"));
    names.iter().fold(decoded, |decoded, name| decoded.says(&format!("CM {name}")));
}

#[test]
fn a_ladder_shows_a_loss_and_its_mending() {
    let ladder = shell(
        "softcm run --private --time-scale 10 --fault drop:REP@1 --trace t -- pair 2>/dev/null
         softcm trace show t",
    );
    ladder
        .succeeds_silently()
        .says("1 connection, 1 fault")
        .says("REP again")
        .says("fault drop:REP@1");
}

#[test]
fn a_killed_process_loses_no_record() {
    shell(
        "softcm run --private --fault kill:rdma_connect --trace t -- faults all_goes_well || true
         tail -n 4 t | cut -d , -f 4 | tr -d '}\n'",
    )
    .says(r#""type":"command""type":"fault""type":"gone""type":"end""#);
}

#[test]
fn a_trace_that_cannot_be_written_fails_the_run() {
    shell("softcm run --trace nowhere/t -- echo ran").exits(125).that(|run| run.out.is_empty());
    shell("softcm run --private --trace /dev/full -- true").exits(125).says("No space");
}

#[test]
fn ls_shows_ids_and_qps_and_outwaits_a_stopped_process() {
    let listing = shell(
        r#"softcm run --private -- bash -ec '
           rping -s -a 127.0.0.1 -p 7000 & server=$!
           trap "kill -9 \$server \$client" EXIT
           until softcm ls | grep -q LISTEN; do sleep 0.01; done
           rping -c -a 127.0.0.1 -p 7000 & client=$!
           until [ $(softcm ls | grep -c ESTABLISHED) = 2 ]; do sleep 0.01; done
           softcm ls | tr -s " " | sed "s/^$server/server/"
           softcm ls --json
           kill -STOP $client
           until grep -q "^State:.T" /proc/$client/task/*/status; do sleep 0.01; done
           softcm ls | tr -s " " | sed "s/^$client/client/"'"#,
    );
    listing
        .exits(0)
        .says("server rping id 2 TCP LISTEN 127.0.0.1:7000 -")
        .says("server rping id 3 TCP ESTABLISHED 127.0.0.1:7000 127.0.0.1:")
        .says(" RC RTS - QP ")
        .says(r#""device": "softcm0""#)
        .says("client rping - - (no answer)");
}
