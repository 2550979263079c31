"""Every command against every state of an id: the sequences, and docs/commands.md."""

from sequences.transcript import Sequence

LISTENER = ["create l B", "bind l dev:1", "listen l"]
ROUTED = ["create a", "resolve a dev:1", "route a"]
REQUESTED = [*LISTENER, *ROUTED, "connect a", "drain"]
ACCEPTED = [*REQUESTED, "accept r1", "drain"]
ESTABLISHED = [*ACCEPTED, "establish a", "drain"]
DATAGRAM_BOUND = ["create a A udp", "bind a dev"]
DATAGRAM_ROUTED = ["create a A udp", "resolve a dev:1", "route a"]
DATAGRAM_REQUESTED = ["create l B udp", *LISTENER[1:], *DATAGRAM_ROUTED, "connect a", "drain"]

# For each table: state, meaning, the id that is in it, and the steps that lead there.
# Removal comes first: it would wait for any process that Linux has left blocked.
States = list[tuple[str, str, str, list[str]]]
TABLES: dict[str, States] = {
    "Without a connection": [
        ("removed", "its device was unplugged", "a", ["create a", "bind a dev", "unplug"]),
        ("idle", "just created", "a", ["create a"]),
        ("wildcard", "bound to 0.0.0.0, so it has no device", "a", ["create a", "bind a any"]),
        ("bound", "bound to an address of the device", "a", ["create a", "bind a dev"]),
        ("listening", "listening on an address of the device", "l", LISTENER),
        ("resolved", "after ADDR_RESOLVED", "a", ROUTED[:2]),
        ("routed", "after ROUTE_RESOLVED", "a", ROUTED),
        ("destroyed", "after DESTROY_ID", "a", ["create a", "destroy a"]),
    ],
    "During the handshake": [
        ("connecting", "active side: REQ sent", "a", REQUESTED),
        ("answered", "active side: after CONNECT_RESPONSE", "a", ACCEPTED),
        ("rejected", "active side: after REJECTED", "a", [*REQUESTED, "reject r1"]),
        ("requested", "passive side: after CONNECT_REQUEST", "r1", REQUESTED),
        ("accepted", "passive side: REP sent", "r1", ACCEPTED),
        ("refusing", "passive side: REJ sent", "r1", [*REQUESTED, "reject r1"]),
    ],
    "Connected, and after": [
        ("client", "established, active side", "a", ESTABLISHED),
        ("server", "established, passive side", "r1", ESTABLISHED),
        ("closing", "DREQ sent", "a", [*ESTABLISHED, "disconnect a"]),
        ("peer closing", "DREQ received", "r1", [*ESTABLISHED, "disconnect a"]),
        (
            "timewait",
            "both have disconnected",
            "a",
            [*ESTABLISHED, "disconnect a", "disconnect r1"],
        ),
    ],
    "Datagram ids (RDMA_PS_UDP)": [
        ("UD bound", "bound to an address of the device", "a", DATAGRAM_BOUND),
        ("UD member", "after MULTICAST_JOIN", "a", [*DATAGRAM_BOUND, "join a group1"]),
        ("UD routed", "after ROUTE_RESOLVED", "a", DATAGRAM_ROUTED),
        ("UD asking", "SIDR request sent", "a", DATAGRAM_REQUESTED),
        ("UD requested", "after CONNECT_REQUEST", "r1", DATAGRAM_REQUESTED),
        ("UD answered", "after ESTABLISHED", "a", [*DATAGRAM_REQUESTED, "accept r1"]),
    ],
}

COMMANDS = {
    "BIND": "bind {} dev:2",
    "BIND_IP": "bind-ip {} dev:2",
    "LISTEN": "listen {}",
    "RESOLVE_ADDR": "resolve {} dev:1",
    "RESOLVE_IP": "resolve-ip {} dev:1",
    "RESOLVE_ROUTE": "route {}",
    "CONNECT": "connect {}",
    "ACCEPT with parameters": "accept {}",
    "ACCEPT without (`rdma_establish`)": "establish {}",
    "REJECT": "reject {}",
    "DISCONNECT": "disconnect {}",
    "NOTIFY (COMM_EST)": "notify {}",
    "INIT_QP_ATTR (INIT)": "qp-attr {} init",
    "INIT_QP_ATTR (RTR)": "qp-attr {} rtr",
    "INIT_QP_ATTR (RTS)": "qp-attr {} rts",
    "QUERY_ROUTE": "query-route {}",
    "QUERY (ADDR)": "query {} addr",
    "SET_OPTION (TOS)": "option {} tos 32",
    "SET_OPTION (REUSEADDR on)": "option {} reuseaddr 1",
    "SET_OPTION (REUSEADDR off)": "option {} reuseaddr 0",
    "SET_OPTION (AFONLY)": "option {} afonly 1",
    "SET_OPTION (ACK_TIMEOUT)": "option {} ack-timeout 18",
    "JOIN_MCAST": "join {} group1",
    "LEAVE_MCAST": "leave {} group1",
    "MIGRATE_ID": "migrate {} C",
    "DESTROY_ID": "destroy {}",
}

PREFACE = """\
# Commands and states

What each command of `rdma_user_cm.h` answers in each state of an id. `rdma_bind_addr` sends BIND,
`rdma_listen` LISTEN, and so on; librdmacm refuses a few calls itself before it sends anything.

Each cell is one run of softcm, and Linux 6.12 with Soft-RoCE gives the same answers and events.
`conformance/sequences/run table` writes this page, and `make test` checks it against both.
A command that succeeds shows the events that follow at once; *peer* marks those of the other side.
"""


def cell_name(state: str, command: str) -> str:
    return f"{state}: {command}"


def sequences() -> list[Sequence]:
    return [
        Sequence(cell_name(state, command), (*setup, "drain", step.format(subject), "drain"))
        for states in TABLES.values()
        for state, _, subject, setup in states
        for command, step in COMMANDS.items()
    ]


def cell(played: Sequence, subject: str) -> str:
    result, drained = played.answers[-2:]
    events = [event.split()[1:3] for event in drained.split("; ") if event != "nothing"]
    names = [name if owner == subject else f"*peer* {name}" for name, owner in events]
    return ", ".join([result.split()[0].replace("ok", "**ok**"), *names])


def page(played: list[Sequence]) -> str:
    by_name = {sequence.name: sequence for sequence in played}
    lines = [PREFACE]
    for title, states in TABLES.items():
        lines += [f"## {title}", ""]
        lines += [f"- **{state}**: {meaning}" for state, meaning, _, _ in states]
        rows = [["Command", *(state[0] for state in states)], ["---"] * (1 + len(states))]
        rows += [
            [command, *(cell(by_name[cell_name(s, command)], who) for s, _, who, _ in states)]
            for command in COMMANDS
        ]
        lines += ["", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)
