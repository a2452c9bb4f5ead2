"""What the runners share. Chiefly the ways to take one sample of a row: each returns its values or raises Failure."""

import argparse
import contextlib
import dataclasses
import http.client
import json
import os
import re
import select
import signal
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rows import Row

HERE = Path(__file__).resolve().parent
BUILT = HERE.parent / "target" / "bench"
RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, world\n"
MICROSECONDS = {"us": 1, "ms": 1e3, "s": 1e6}
PEAK_SHARE = 0.7  # of Go's peak, at which the row service_mixed runs


class Failure(Exception):
    """Its arguments are the word for the table and the detail for the notes."""


@dataclasses.dataclass
class Run:
    path: str
    row: Row
    procs: int
    n: int
    cpus: list
    timeout: float


def number(v):
    return f"{v:,.0f}" if abs(v) >= 99.95 else f"{v:.1f}"


def positive(text):
    if not text.strip().isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def positives(text):
    return list(dict.fromkeys(map(positive, text.split(","))))


def build(programs):
    if subprocess.run([HERE / "setup.sh", *programs], stdout=sys.stderr).returncode:
        sys.exit("the build failed")


@contextlib.contextmanager
def started(command, cpus, env=None):
    """A child that is confined to `cpus`, and killed if it outlives the block."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)  # inherited; a preexec_fn would force a slow fork into the start-up times
    try:
        child = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                                 stdin=subprocess.PIPE, text=True, errors="replace", start_new_session=True,
                                 env=os.environ | env if env else None)
    finally:
        os.sched_setaffinity(0, own)
    with child:
        try:
            yield child
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


def output_of(child, run):
    try:
        out, err = child.communicate(timeout=run.timeout)
    except subprocess.TimeoutExpired:
        raise Failure("starved" if run.row.workload == "hog" else "timeout", f"no result in {run.timeout:g} s")
    if child.returncode != 0:
        raise Failure("crashed", f"status {child.returncode}: " + (err.strip().splitlines() or [""])[0][:200])
    return out


def field_of(out, key, expected):
    """The number under `key` in the program's JSON line, once the `expected` fields are checked."""
    try:
        result = json.loads(out.strip().splitlines()[-1])
        if "skipped" in result:
            raise Failure("skipped", result["skipped"])
        for name, value in expected.items():
            if result[name] != value:
                raise Failure("WRONG", f"{name} is {result[name]!r}, expected {value!r}")
        return float(result[key])
    except (ValueError, LookupError, TypeError):
        raise Failure("WRONG", f"unreadable output {out[:80]!r}")


def program(run, n):
    return started([run.path, run.row.workload, run.procs, n], run.cpus, run.row.env)


def answer(run):
    return {"workload": run.row.workload, "procs": run.procs, "n": run.n, "check": run.row.checksum(run.n)}


def rounds(run):
    """The program times itself."""
    with program(run, run.n) as child:
        return [field_of(output_of(child, run), "value", answer(run) | {"unit": run.row.unit})]


def whole_process(run):
    """From before exec until the program has exited: the median of 50."""
    times = []
    for _ in range(50):
        start = time.perf_counter()
        with program(run, run.n) as child:
            # A wait with a timeout would poll, and a pidfd is readable the moment that its process ends.
            with open(os.pidfd_open(child.pid)) as exited:
                select.select([exited], [], [], run.timeout)
            times.append(1e6 * (time.perf_counter() - start))
            field_of(output_of(child, run), "value", answer(run))
    return [statistics.median(times)]


def check_server(port, timeout):
    """Two requests on one connection must each get the exact response."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout) as client, client.makefile("rb") as replies:
            for _ in range(2):
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                if (reply := replies.read(len(RESPONSE))) != RESPONSE:
                    raise Failure("WRONG", f"the response is {reply!r}")
    except OSError as error:
        raise Failure("WRONG", f"no response: {error}")


def cpu_ns(pid):
    """From the clock that clock_getcpuclockid would name, since /proc counts only in ticks."""
    return time.clock_gettime_ns(~pid << 3 | 2)


@contextlib.contextmanager
def serving(run, check=check_server):
    """A server that has answered correctly, and its port."""
    with program(run, run.n + int(run.timeout)) as server:
        line = select.select([server.stdout], [], [], run.timeout)[0] and server.stdout.readline()
        port = int(field_of(line or output_of(server, run), "port", {}))
        check(port, run.timeout)
        yield server, port


def spare_cpus(run):
    return sorted(os.sched_getaffinity(0) - set(run.cpus))


def wrk(run):
    """From the CPUs that the server does not use, if there are any."""
    return load_server(run, spare_cpus(run))


def wrk_beside(run):
    """From the server's own CPUs, so that what the server saves goes to the client."""
    return load_server(run, [])[:2]


def load_server(run, spare, check=check_server, path="/", connections=100):
    """Runs wrk for N seconds."""
    with serving(run, check) as (server, port):
        threads = max(1, min(run.procs, len(spare)))
        command = ["wrk", f"-t{threads}", f"-c{connections}", f"-d{run.n}s", "--timeout", f"{run.timeout}s", "--latency",
                   f"http://127.0.0.1:{port}{path}"]
        with started(command, spare or run.cpus) as load:
            report = output_of(load, run)
        cpu = cpu_ns(server.pid)
    if errors := re.search(r"Socket errors.*|Non-2xx.*", report):
        raise Failure("WRONG", errors[0])
    requests = int(re.search(r"(\d+) requests in", report)[1])
    if not requests:
        raise Failure("WRONG", "no request was answered")
    p99, unit = re.search(r"^ +99% +([\d.]+)(\w+)", report, re.MULTILINE).groups()
    return [float(re.search(r"Requests/sec: +([\d.]+)", report)[1]), float(p99) * MICROSECONDS[unit], cpu / requests]


def fetch(client, path):
    """Checks the answer of a web server, whose header fields may be in any order."""
    expected = b'{"message":"Hello, world"}' if path == "/json" else b"Hello, world\n"
    try:
        client.request("GET", path)
        if (body := client.getresponse().read()) != expected:
            raise Failure("WRONG", f"the body is {body!r}")
    except (OSError, http.client.HTTPException) as error:
        raise Failure("WRONG", f"no response: {error}")


def web_load(run):
    def check(port, timeout):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout)) as client:
            fetch(client, run.row.load["path"])

    return load_server(run, spare_cpus(run), check, **run.row.load)


def resident(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def web_idle(run):
    """The growth in resident memory for each of N connections, 2 s after the last has had its answer."""
    with contextlib.ExitStack() as stack:
        pem = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "both.pem"
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                        "-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem],
                       check=True, capture_output=True)
        trust = ssl.create_default_context(cafile=pem)

        def connect(port, timeout):
            if run.row.workload == "web_tls":
                client = http.client.HTTPSConnection("127.0.0.1", port, timeout=timeout, context=trust)
            else:
                client = http.client.HTTPConnection("127.0.0.1", port, timeout)
            fetch(stack.enter_context(contextlib.closing(client)), "/")

        row = dataclasses.replace(run.row, env={"WEB_PEM": str(pem)})
        with serving(dataclasses.replace(run, row=row), connect) as (server, port):
            before = resident(server.pid)
            for _ in range(run.n):
                connect(port, run.timeout)
            time.sleep(2)
            return [(resident(server.pid) - before) / run.n]


def generate(options, cpus, counts):
    """Runs the load generator. Returns its report, and the growth under load of each of the `counts()`."""
    words = [word for name, values in options.items() for value in (values if isinstance(values, list) else [values])
             for word in (f"--{name}", value)]
    # It needs no timeout, since it gives up on a silent server.
    with started([BUILT / "load", *words], cpus) as load:
        load.stdout.readline()
        before = counts()
        if not (report := load.stdout.readline()):
            raise Failure("crashed", load.stderr.read().strip()[:200])
        after = counts()
    return json.loads(report), {name: after[name] - before[name] for name in after}


def under_load(run, **options):
    """The generator's report on one server, from the CPUs that the server does not use if there are any."""
    with serving(run) as (server, port):
        options |= run.row.load | {"port": port, "seconds": run.n}
        report, counts = generate(options, spare_cpus(run) or run.cpus, lambda: {"cpu": cpu_ns(server.pid)})
    # A few late requests move only the tail.
    if report["saturated"] and run.row.unit == "us-p99":
        raise Failure("void", f"the load generator was saturated: busy {report['busy']:.0%} of the time, and "
                              f"{report['lag']:,.0f} us late at p99, where the latency was {report['p99']:,.0f} us")
    return report | counts


def fixed_rate(run, **options):
    report = under_load(run, **options)
    values = {"cpu-us/request": report["cpu"] / 1000 / report["requests"], "us-p50": report["p50"], "us-p99": report["p99"]}
    return [values[unit] for unit in [run.row.unit, *run.row.more_units]]


GOS_PEAKS = {}


def below_gos_peak(run):
    """Go's peak is measured once, so that every program and every repeat gets the same rate."""
    key = run.row.name, run.procs
    if key not in GOS_PEAKS:
        GOS_PEAKS[key] = under_load(dataclasses.replace(run, path=BUILT / "go", n=2))["rate"]
    return fixed_rate(run, rate=round(PEAK_SHARE * GOS_PEAKS[key]))


METHODS = {method.__name__: method for method in (rounds, whole_process, wrk, wrk_beside, fixed_rate, below_gos_peak,
                                                  web_load, web_idle)}


def helpers_of(row):
    """The other programs that a sample of this row runs, as setup.sh names them."""
    of_method = {"fixed_rate": ["tools"], "below_gos_peak": ["tools", "go"]}.get(row.method, [])
    return of_method + ["gosched-sim"] * row.sim + ["web"] * row.web
