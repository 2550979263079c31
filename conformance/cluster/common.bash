# What the cases share. Each runs in an empty folder, on the cluster's head.
# shellcheck shell=bash
set -Eeuo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND"; tail -n 25 -- *.log 2>/dev/null' ERR

on() { softcm host exec "$1" -- "${@:2}"; }
address() { softcm host address "$@"; }
same() { diff <(echo "$1") <(echo "$2"); }
fails() { if "$@"; then echo "this should have failed: $*"; false; fi; }
is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }

# refused PATTERN COMMAND...: softcm exits with 125, and names the cause.
refused() {
    local status=0
    "${@:2}" 2>refusal.log || status=$?
    same 125 $status
    grep -q -- "$1" refusal.log
}

await() {
    local deadline=$((SECONDS + ${patience:-60}))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "waited in vain for: $*"; return 1; }
        sleep 0.02
    done
}

listens() { softcm ls | grep -qE "^$1 .* LISTEN +[^ ]*:$2 "; }
listens_on_tcp() { on "$1" ss -Htln "sport = $2" | grep -q .; }

# counter HOST NAME
counter() {
    softcm ls --json |
        python3 -c 'import json, sys; print(json.load(sys.stdin)["roce"][sys.argv[1]][sys.argv[2]])' "$@"
}

# pings CLIENT SERVER ADDRESS [ARGUMENT...]: five checked rounds of rping.
pings() {
    on "$2" rping -s -a :: -p 7174 -C 5 -V >server.log 2>&1 &
    await listens "$2" 7174
    on "$1" rping -c -a "$3" -p 7174 -C 5 -V "${@:4}" >client.log 2>&1
    wait $!
}

# Whether a datagram gets from the first host to this address of the second. TCP takes the same path.
reaches() {
    rm -f ready
    on "$2" python3 -c '
import socket, sys
s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
s.bind(("::", 9000))
open("ready", "w")
sys.exit(s.recv(9) != b"first")' &
    await test -e ready
    # The head is never cut off, and its datagram comes second if both do.
    on "$1" bash -c "printf first >/dev/udp/$3/9000"
    printf second >"/dev/udp/$3/9000"
    wait $!
}

# transcript NAME CUT MEND: a client on a prints what it does on Linux.
transcript() {
    RDMA_ADDR=$(address b) RDMA_PORT=7471
    export RDMA_ADDR RDMA_PORT
    on b peers receiver >server.log 2>&1 &
    await listens b 7471
    RDMA_CUT=$2 RDMA_MEND=$3 on a peers "$1-client" | diff "$STAGE/expected/$1-client.txt" -
}
