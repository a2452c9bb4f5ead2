"""Measures how gosched, Go and Tokio scale over this machine's cores, and writes a report to attach to an issue.

It takes about 15 minutes on 128 cores, needs no root, uses only loopback, and changes no setting.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import common_host
import machine
from measure import (BUILT, Failure, Run, answer, build, cpu_ns, field_of, generate, number, output_of, positive,
                     positives, program, serving)
from rows import ROWS, Row

CONNECTIONS, CONNECTIONS_FOR_A_P, IN_FLIGHT_FOR_A_P = 50_000, 800, 64
SHARES = [0.3, 0.7]  # of its own peak, at which each server also runs
TIMEOUT = 120  # seconds that a program may take beyond those asked of it
WITH_COUNTS = {"BENCH_COUNTS": "1"}


def server(name, workload="service_timeouts", peers=("go", "tokio"), **load):
    return Row(workload, 0, "requests/s", None, name, env=WITH_COUNTS, peers=list(peers), load=load)


def batch(name, row):
    return dataclasses.replace(ROWS[row], name=name, env=WITH_COUNTS)


SERVERS = [
    server("requests"),
    server("connections", reconnect=100),
    server("root_context", "service_root", ["go"]),
    server("blocking_unmarked", long=["/block/1000=50", "/compute/50000=1"]),
    server("blocking_marked", long=["/marked/1000=50", "/compute/50000=1"]),
]
BATCHES = [batch("fork_join", "merge_sort"), batch("flat_fan_out", "parallel_10k"), batch("recursive_fan_out", "fib"),
           batch("hot_channel", "mpmc")]
QUIET = server("quiet_after_peak")
ALL = {row.name: row for row in [*SERVERS, *BATCHES, QUIET]}


class Survey:
    """Each measurement is a dictionary of figures. Those of gosched have its counts under "counts"."""

    def __init__(self, args):
        self.args = args
        self.cores = machine.cores()
        self.most_connections = min(CONNECTIONS, *machine.connection_limits().values())
        # The generator gets every thread of the far half of the cores.
        self.load_cores = self.cores[len(self.cores) // 2:]
        self.results = []

    def widths(self, most):
        powers = [2**power for power in range(most.bit_length())]
        return self.args.procs or sorted({*powers, most})

    def cpus(self, procs):
        return [core[0] for core in self.cores[:procs]]

    def programs(self, row):
        return ["gosched"] + [peer for peer in self.args.peers if peer in row.peers]

    def measure(self, row, procs, name, method, *arguments):
        print(f"{row.name} procs={procs} {name}", file=sys.stderr, flush=True)
        line = {"row": row.name, "Ps": procs, "program": name}
        try:
            for figures in method(*arguments):
                self.results.append(line | figures)
        except Failure as failure:
            self.results.append(line | {"failure": failure.args[0], "note": ": ".join(failure.args)})

    def run(self, row):
        is_batch = row in BATCHES
        for procs in self.widths(len(self.cores) if is_batch else len(self.cores) // 2):
            method = self.rounds if is_batch else self.quiet if row is QUIET else self.rates
            for name in self.programs(row):
                self.measure(row, procs, name, method, Run(BUILT / name, row, procs, row.n, self.cpus(procs), TIMEOUT))
            if row in SERVERS and procs > (group := self.args.group):
                cpus = self.cpus(procs)
                shares = [cpus[first:first + group] for first in range(0, len(cpus), group)]
                runs = [Run(BUILT / "gosched", row, len(share), 0, share, TIMEOUT) for share in shares]
                self.measure(row, procs, f"gosched, {group} Ps a process", self.rates, *runs)

    def rounds(self, run):
        """What a whole process did, its warm-up included."""
        start, interrupts = time.monotonic(), machine.interrupts()
        with program(run, run.n) as child:
            lines = output_of(child, run).splitlines()
        seconds = time.monotonic() - start
        cost = field_of(lines[0], "value", answer(run))
        figures = {run.row.unit: cost, "speed": 1 / cost, "interrupts/s": (machine.interrupts() - interrupts) / seconds}
        if run.path.name == "gosched":
            counts = json.loads(lines[1])
            figures |= own_figures(counts, seconds, "1,000 switches", counts["switches"] / 1000)
        yield figures

    def rates(self, *runs):
        """Flat out, and then at fixed shares of that."""
        with contextlib.ExitStack() as stack:
            servers = [stack.enter_context(serving(run)) for run in runs]
            peak = self.load(runs, servers)
            yield {"load": "flat out", "speed": peak["requests/s"]} | peak
            for share in SHARES:
                yield {"load": f"{share:.0%}"} | self.load(runs, servers, rate=max(1, round(share * peak["requests/s"])))

    def quiet(self, run):
        """What a server does once all its connections have closed."""
        with serving(run) as (child, port):
            self.load([run], [(child, port)])
            peak, before = machine.resident_bytes(child.pid), counts_of([run], [child])
            time.sleep(self.args.quiet_seconds)
            after, left = counts_of([run], [child]), machine.resident_bytes(child.pid)
        counts = {name: after[name] - before[name] for name in after}
        yield {"MB at first": peak / 1e6, "MB at last": left / 1e6, "CPU ms": counts.pop("cpu") / 1e6,
               "interrupts/s": counts.pop("interrupts") / self.args.quiet_seconds,
               **own_figures(counts, self.args.quiet_seconds, "second", self.args.quiet_seconds)}

    def load(self, runs, servers, **options):
        procs = sum(run.procs for run in runs)
        threads = min(2 * procs, sum(map(len, self.load_cores)))
        connections = min(self.most_connections, CONNECTIONS_FOR_A_P * procs)
        options |= runs[0].row.load | {"port": [port for _, port in servers], "seconds": self.args.seconds, "threads": threads,
                                       "connections": connections, "in-flight": IN_FLIGHT_FOR_A_P * procs}
        children = [child for child, _ in servers]
        report, counts = generate(options, sum(self.load_cores, []), lambda: counts_of(runs, children))
        seconds = report["requests"] / report["rate"]
        return {
            "connections": connections,
            "requests/s": report["rate"],
            **{f"{name} us": report[name] for name in ["p50", "p99", "p99.9"]},
            "CPU us/request": counts.pop("cpu") / 1000 / report["requests"],
            "interrupts/s": counts.pop("interrupts") / seconds,
            **own_figures(counts, seconds * len(runs), "request", report["requests"]),
            **({"note": "void: the generator was saturated"} if report["saturated"] else {}),
        }


def counts_of(runs, children):
    """The sums over some servers. Only gosched says more than Linux does."""
    counts = {"interrupts": machine.interrupts(), "cpu": sum(cpu_ns(child.pid) for child in children)}
    for child in children if runs[0].path.name == "gosched" else []:
        try:
            print(file=child.stdin, flush=True)
            own = json.loads(child.stdout.readline())
        except (OSError, ValueError):
            raise Failure("crashed", child.stderr.read().strip()[:200])
        own["monitor_ns"] = machine.thread_cpu_ns(child.pid, "gosched-monitor")
        counts |= {name: counts.get(name, 0) + count for name, count in own.items()}
    return counts


def own_figures(counts, seconds, unit, units):
    """What gosched's own counts come to. Those of operations are given for each `unit`."""
    if not counts:
        return {}
    # A round is counted under the next power of two microseconds.
    rounds = {int(name.split(":")[1]): count for name, count in counts.items() if name.startswith("rounds:")}
    figures = {"longest round us": max((bound for bound, count in rounds.items() if count), default=0),
               "limited %": counts["limited_ns"] / seconds / 1e7}
    if "monitor_ns" in counts:
        figures["monitor CPU %"] = counts["monitor_ns"] / seconds / 1e7
    operations = {name: count for name, count in counts.items() if ":" not in name and not name.endswith("_ns")}
    operations["monitor_rounds"] = sum(rounds.values())
    return figures | {"counts": {"for each": unit} | {name: count / units for name, count in operations.items()}}


def add_efficiency(results):
    """Speed for each P, as a share of the same program's on the fewest. Separate processes are held to gosched's."""
    first = {}
    for line in results:
        if "speed" in line:
            speed = line.pop("speed") / line["Ps"]
            line["efficiency %"] = 100 * speed / first.setdefault((line["row"], line["program"].split(",")[0]), speed)


def table(lines):
    def text(value):
        if isinstance(value, float):
            return f"{value:.2g}" if value < 1 else number(value)
        return f"{value:,}" if type(value) is int else str(value)

    columns = sorted(dict.fromkeys(name for line in lines for name in line), key=lambda name: name == "note")
    rows = [columns, ["---"] * len(columns), *([text(line.get(name, "–")) for name in columns] for line in lines)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def markdown(report):
    parts = ["# gosched over this machine's cores\n", table([report["machine"]]),
             "## What sharing costs, in nanoseconds\n", table([report["costs"]])]
    parts += [f"{warning}\n" for warning in report["warnings"]]
    for name in dict.fromkeys(line["row"] for line in report["results"]):
        lines = [line for line in report["results"] if line["row"] == name]
        parts += [f"## {name}\n", table([{k: v for k, v in line.items() if k not in ("row", "counts", "failure")}
                                         for line in lines])]
        if counts := [{k: line[k] for k in ("Ps", "load") if k in line} | line["counts"]
                      for line in lines if line["program"] == "gosched" and "counts" in line]:
            parts.append(table(counts))
    return "\n".join(parts)


def warnings_of(survey):
    half = len(survey.cores) // 2
    widest = max(survey.widths(half))
    wanted = min(CONNECTIONS, CONNECTIONS_FOR_A_P * widest)
    found = [f"`{setting}` allows {allowed:,} connections, of the {wanted:,} that are wanted."
             for setting, allowed in machine.connection_limits().items() if allowed < wanted]
    return found + [f"Servers of more than {half} Ps share cores with their load."] * (widest > half)


def parse_args(words):
    parser = argparse.ArgumentParser(prog="run.py cores", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"the default is all: {' '.join(ALL)}")
    parser.add_argument("--quick", action="store_true", help="short runs, which show only that it works")
    parser.add_argument("--procs", "-p", type=positives, help="comma-separated (default: 1, 2, 4 and so on)")
    parser.add_argument("--group", type=positive, default=8, help="Ps in each of the separate processes (default: 8)")
    parser.add_argument("--no-peers", dest="peers", action="store_const", const=[], default=["go", "tokio"],
                        help="run only gosched")
    parser.add_argument("--common-host", action="store_true", help="as in a default container on Linux before 6.13")
    parser.add_argument("--no-build", action="store_true", help="use the programs that setup.sh built last")
    parser.add_argument("--output", "-o", type=Path, default=BUILT, metavar="DIRECTORY",
                        help="where cores.md and cores.json go (default: target/bench)")
    args = parser.parse_intermixed_args(words)
    if unknown := [name for name in args.rows if name not in ALL]:
        parser.error(f"no row is called {', '.join(unknown)}; --help lists them")
    cores = len(machine.cores())
    if cores < max([2, *(args.procs or [])]):
        parser.error(f"it needs two cores or more, and one for each P, but has {cores}")
    args.seconds, args.quiet_seconds = (0.3, 1) if args.quick else (1.5, 10)
    return args


def main(words):
    args = parse_args(words)
    if not args.no_build:
        build(["gosched", "tools", *args.peers])
    if missing := [name for name in ["gosched", "load", "probe", *args.peers] if not os.access(BUILT / name, os.X_OK)]:
        sys.exit(f"{', '.join(missing)} not found in {BUILT}: setup.sh builds them")
    args.output.mkdir(parents=True, exist_ok=True)
    if args.common_host:
        common_host.enter()
    survey = Survey(args)
    warnings = warnings_of(survey)
    for warning in warnings:
        print(warning, file=sys.stderr)
    costs = subprocess.check_output([BUILT / "probe", *map(str, survey.cpus(len(survey.cores)))])
    report = {"machine": machine.description(), "costs": json.loads(costs), "warnings": warnings, "results": survey.results}
    try:
        for name in args.rows or ALL:
            survey.run(ALL[name])
    finally:
        # A run that is cut short still reports what it has.
        add_efficiency(survey.results)
        (args.output / "cores.json").write_text(json.dumps(report, indent=1))
        (args.output / "cores.md").write_text(markdown(report))
        print(f"The report is in {args.output / 'cores.md'}, and as JSON beside it.")
    return int(any(line.get("failure") == "WRONG" or "failure" in line and line["program"].startswith("gosched")
                   for line in survey.results))
