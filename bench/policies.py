#!/usr/bin/env python3
"""Measures what each of gosched's heuristics gains, by running rows with it on and with it off, in turn.

A gain is the cost with the policy off divided by the cost with it on: the median of the runs' ratios.
"""

import argparse
import dataclasses
import os
import signal
import statistics
import sys

from measure import BUILT, METHODS, Failure, Run, build, positive
from rows import ROWS

TIMEOUT = 30  # seconds for one run

# The rows that each policy could help, as ROW@PROCS.
WORKLOADS = {
    "alternate_spawns": "spawn@2 handlers_10k@1 handlers_10k@2 cancel_tree_10k@1",
    "busy_poll": "bulk_1@2 tcp_1@2 unix_1@2 http@1",
    "early_wake": "nap_p50@1 nap_p99@1 tickers_10@1",
    "fd_cache": "echo@1 tcp_1@1 pipes_1@1",
    "io_batch": "echo@1 echo@2 tcp_10@1 udp_100@1 http@1",
    "kernel_slice": "hog@1 heartbeat@1 wake_p99@1",
    "lazy_wake": "pingpong@2 spawn_join@2 ring_10@2",
    "monitor_pace": "blocking_inline@1 tickers_10@1 parallel_8@1 pingpong@1",
    "mutex_spin": "sync_mutex_4@2 sync_mutex_1k@2 mutex@2",
    "mutex_yield": "std_mutex_1k@1 std_philosophers_1k@1 std_cache_1k@1 std_held_100@1",
    "proc_limit": "mpmc@2 select@2",
    "read_bias": "sync_rwlock_read_4@1 sync_rwlock_read_4@2",
    "search_nap": "requests_1@2 bursts_4@2 pingpong@2 spawn@2",
    "search_spin": "fan_2us_8@2 pipeline_1us@2 stencil_8@2 thread_pingpong@2",
    "short_read": "echo@1 tcp_1@1 http@1",
    "siblings_first": "fib@1 skynet@1 bursts_100@1 cancel_tree_100@1",
    "steal_delay": "spawn@2 bursts_4@2 fan_8@2 requests_1@2",
    "thread_spin": "thread_pingpong@2 thread_calls_4@2 thread_drain@2",
    "yield_cpu": "thread_pingpong@1 thread_calls_4@1 http_shared_cpu@1",
}


def costs(workload, setting):
    """One run's cost in each of the row's units, under this value of GOSCHED_DEBUG."""
    name, _, procs = workload.partition("@")
    row = dataclasses.replace(ROWS[name], env=ROWS[name].env | {"GOSCHED_DEBUG": setting})
    cpus = sorted(os.sched_getaffinity(0))[-int(procs):]
    try:
        values = METHODS[row.method](Run(BUILT / "gosched", row, int(procs), row.n, cpus, TIMEOUT))
    except Failure as failure:
        sys.exit(f"{workload} with GOSCHED_DEBUG={setting}: {': '.join(failure.args)}")
    units = [row.unit, *row.more_units]
    return {unit: 1 / value if unit.endswith("/s") else value for unit, value in zip(units, values)}


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", metavar="POLICY", help=f"the default is all: {' '.join(WORKLOADS)}")
    parser.add_argument("--on", metavar="ROW@PROCS", action="append", help="rows to use in place of the usual ones")
    parser.add_argument("--repeats", "-n", type=positive, default=5)
    parser.add_argument("--no-build", action="store_true", help="use the program that setup.sh built last")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.policies if name not in WORKLOADS]:
        parser.error(f"no policy is called {', '.join(unknown)}; --help lists them")
    for workload in args.on or []:
        name, _, procs = workload.partition("@")
        if name not in ROWS or not procs.isdigit() or int(procs) < 1:
            parser.error(f"--on {workload}: expected a row and a number of Ps, such as pingpong@2")
    return args


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # unwinds, so that the running child is killed
    args = parse_args()
    if not args.no_build:
        build(["gosched"])
    policies_of = {}
    for policy in args.policies or WORKLOADS:
        for workload in args.on or WORKLOADS[policy].split():
            policies_of.setdefault(workload, []).append(policy)

    gains = {}
    for _ in range(args.repeats):
        for workload, policies in policies_of.items():
            on = costs(workload, "")
            for policy in policies:
                for unit, cost in costs(workload, f"{policy}=0").items():
                    gains.setdefault((policy, workload, unit), []).append(cost / on[unit])

    print("| policy | row@Ps | unit | gain |\n|---|---|---|---|")
    for (policy, workload, unit), ratios in sorted(gains.items()):
        gain = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"
        print(f"| {policy} | {workload} | {unit} | {gain} |")


if __name__ == "__main__":
    main()
