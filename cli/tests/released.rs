//! Every command, flag and form of a value that commit 2b12ee1 released is still accepted.
//!
//! These lines are frozen. If one fails, somebody's script would too: repair the command. A later
//! release adds lines, and changes none.

use std::path::Path;
use std::process::Command;

/// Runs each line in turn in one empty folder, inside a private run, so that the commands that name
/// no fabric touch nobody else's. `$NAME` is a fabric's name that no other test uses. A line that
/// starts with `STATUS TEXT:` must exit so and print that; any other must succeed.
fn accepted(lines: &str) {
    let softcm = Path::new(env!("CARGO_BIN_EXE_softcm"));
    let path = format!("{}:{}", softcm.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let folder = tempfile::Builder::new().prefix("released-").tempdir().unwrap();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (status, text, script) = expectation(line).unwrap_or((0, "", line));
        let output = Command::new("timeout")
            .args(["120", "softcm", "run", "--private", "--", "bash", "-o", "pipefail", "-ec"])
            .arg(script)
            .current_dir(&folder)
            .envs([("PATH", &*path), ("TMPDIR", folder.path().to_str().unwrap())])
            .env("NAME", folder.path().file_name().unwrap())
            .output()
            .unwrap();
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.code() == Some(status) && printed.contains(text),
            "{line}\n{}\n{printed}",
            output.status
        );
    }
}

fn expectation(line: &str) -> Option<(i32, &str, &str)> {
    let (status, rest) = line.split_once(' ')?;
    let (text, script) = rest.split_once(": ")?;
    Some((status.parse().ok()?, text, script))
}

#[test]
fn help_and_manuals() {
    accepted(
        "0 softcm: softcm --version; softcm -V
         softcm --help; softcm -h; softcm help
         for c in run sweep trace ls device doctor completions man; do softcm help $c; done
         for c in run sweep trace ls device doctor completions man; do softcm $c -h; done
         for c in trace\\ {show,html,pcap} device\\ {list,add,remove}; do softcm $c --help; done
         softcm trace help show; softcm device help add
         for shell in bash zsh fish elvish powershell; do softcm completions $shell; done
         softcm man
         softcm doctor",
    );
}

#[test]
fn run() {
    accepted(
        "softcm run true; softcm run -- true; softcm run ls -d --color=never .
         softcm run --private true
         softcm run --private --roce 127.0.27.1 true; softcm run --private --roce=127.0.27.2 true
         softcm run --private --roce ::ffff:127.0.27.3 true
         softcm run --time-scale 1 true; softcm run --time-scale=100000 true
         softcm run --check true; softcm run --check=normal true; softcm run --check=strict true
         softcm run --private --check --time-scale 2 --trace t -- true; test -s t
         3 : softcm run -- sh -c 'exit 3'
         125 : softcm run
         126 : softcm run -- /dev/null
         127 : softcm run -- ./missing",
    );
}

#[test]
fn fabrics_and_devices() {
    accepted(
        "softcm device remove; softcm device add; softcm device remove softcm0
         softcm device add softcm1; softcm device list | grep -P '^softcm1\\t[0-9a-f]{16}(\\t|$)'
         softcm ls; softcm ls --json
         softcm run --fabric $NAME true; softcm ls --fabric $NAME; softcm ls --fabric=$NAME --json
         softcm device --fabric $NAME list; softcm device list --fabric=$NAME
         softcm device remove --fabric $NAME; softcm device add --fabric $NAME softcm0
         rm -r $(softcm run --fabric=$NAME printenv SOFTCM_FABRIC)
         long=$(printf %-64s ${NAME}_.Z9 | tr ' ' x); rm -r $(softcm run --fabric $long printenv SOFTCM_FABRIC)",
    );
}

#[test]
fn traces() {
    accepted(
        "softcm run --trace=t true
         softcm trace show t; softcm trace show --fields t; softcm trace show t --fields
         for to in html pcap; do softcm trace $to t >a; test -s a; done
         for to in html pcap; do softcm trace $to t -o $to.b; test -s $to.b; done
         for to in html pcap; do softcm trace $to --output $to.c t; test -s $to.c; done",
    );
}

/// A sweep refuses a command that makes no RDMA call only once it has read its flags and run it.
#[test]
fn sweep() {
    accepted(
        "125 used no RDMA: softcm sweep true
         125 used no RDMA: softcm sweep -j 1 --timeout 100 --time-scale 1 -- true
         125 used no RDMA: softcm sweep -j256 --timeout=99.5 --time-scale=100000 -- true
         125 used no RDMA: softcm sweep --jobs 2 --timeout 1e6 --junit j.xml --out runs -- true
         test -s j.xml -a -d runs",
    );
}

/// A rule that is understood, and that `true` cannot meet, is reported after the run.
#[test]
fn fault_rules() {
    let each = |rules: &str| {
        format!("125 never fired: printf '%s\\n' {rules} >f; softcm run --faults f true\n")
    };
    let rules = [
        "{drop,duplicate,delay=1ms,burst=2,kill}:{REQ,MRA,REJ,REP,RTU,DREQ,DREP,SIDR_REQ,SIDR_REP}",
        "reject=28:{REQ,REP} reject=2:SIDR_REQ drop:TIMEWAIT_EXIT delay={5us,5ms,5s}:send",
        "{kill,delay=1ms}:{{ADDR,ROUTE}_{RESOLVED,ERROR},CONNECT_{REQUEST,RESPONSE,ERROR}}",
        "{kill,delay=1ms}:{UNREACHABLE,REJECTED,ESTABLISHED,DISCONNECTED,DEVICE_REMOVAL}",
        "{kill,delay=1ms}:{MULTICAST_{JOIN,ERROR},ADDR_CHANGE,TIMEWAIT_EXIT}",
        "{fail=ENOMEM,delay=1ms}:{resolve-{addr,route},rdma_create_{event_channel,id,qp}}",
        "fail=EINVAL:rdma_{bind_addr,resolve_{addr,route},listen,connect,accept,establish,reject}",
        "fail=EIO:rdma_{disconnect,notify,set_option,init_qp_attr,migrate_id,join_multicast}",
        "fail=EPERM:ibv_{open_device,alloc_{pd,mw},reg_mr,create_{comp_channel,cq,srq,qp,ah}}",
        "fail=EAGAIN:ibv_{modify_qp,attach_mcast,post_{send,recv,srq_recv},req_notify_cq}",
        "wc=RETRY_EXC_ERR:{send,write,read,atomic} wc=LOC_LEN_ERR:recv",
        "{kill,remove-device,addr-change,unreachable}:{REQ,ESTABLISHED,resolve-addr,ibv_reg_mr,send}",
        "drop:REQ@{2,1-3,4-} kill:send@5' in '{client,'rping -c','rping#2','*#2'}",
        "'version 1' '' '# a comment' 'drop:REQ  # another'",
    ];
    accepted(&rules.map(each).concat());
    accepted(
        "125 never fired: softcm run --fault drop:RTU --fault='kill:REP@1 in client' true
         125 never fired: echo drop:REQ | tee a >b; softcm run --faults a --faults=b true",
    );
}
