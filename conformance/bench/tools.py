"""The stock tools, each run as a server and a client. `wrapper` goes before both."""

from measure import Command, free_port, number, output, server

HOST = "127.0.0.1"
UCX_COLUMNS = {"latency": 3, "bandwidth": 5, "message_rate": 7}


def perftest(wrapper: Command, test: str, wanted: str, options: str, host: str = HOST) -> float:
    """Gives µs, MiB/s or millions of messages a second. Latency is a mean."""
    port = free_port()
    command = [*wrapper, f"ib_{test}", "-F", "-x", "1", "-p", port, *options.split()]
    command.append(f"--output={wanted}")
    with server(command, port):
        return number(r"^\s*([\d.]+)\s*$", output([*command, host]))


def ucx(test: str, wanted: str, size: int, count: int) -> float:
    """UCX's shared-memory transport, in the same units."""
    port = free_port()
    command = ["env", "UCX_TLS=posix,cma,self", "ucx_perftest", "-p", port]
    options = ["-t", test, "-s", str(size), "-n", str(count), "-w", str(count // 10)]
    with server(command, port):
        text = output([*command, HOST, *options])
    value = number(rf"^Final:(?:\s+\S+){{{UCX_COLUMNS[wanted]}}}\s+(\S+)", text)
    return value / 1e6 if wanted == "message_rate" else value


def qperf_latency(test: str) -> float:
    port = free_port()
    with server(["qperf", "-lp", port], port):
        text = output(["qperf", HOST, "-lp", port, "-t", "1", "-m", "8", "-uu", test])
    return number(r"latency\s+=\s+([\d.]+) ns", text) / 1000
