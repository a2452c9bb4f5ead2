"""The rows of the benchmark: what each runs, on which peers, and the checksum that it must give."""

import math
from dataclasses import dataclass, field
from functools import reduce
from operator import xor
from typing import Callable

SCHEDULERS = ["go", "tokio", "may", "threads", "java"]
PEERS = [*SCHEDULERS, "turmoil"]
NINE = ["spawn", "spawn_join", "skynet", "yield", "pingpong", "select", "sieve", "fib", "mpmc"]
OPS = 100_000  # operations in a round, where N is the number of tasks that share them
MICROSECOND = 600  # steps of churn


@dataclass
class Row:
    workload: str
    n: int
    unit: str
    checksum: Callable[[int], int]
    name: str = ""  # the workload's, unless given
    env: dict = field(default_factory=dict)
    peers: list = None  # the group's, unless given
    method: str = "rounds"  # a key of measure.METHODS
    more_units: tuple = ()  # of the further values that the method gives
    sim: bool = False  # whether it needs the build of gosched that has the feature `sim`
    web: bool = False  # whether it runs the programs that have a real HTTP server, such as go-web
    load: dict = field(default_factory=dict)  # options for the load generator

    def __post_init__(self):
        self.name = self.name or self.workload


def sizes(workload, ns, unit, checksum):
    """One row for each N, named like ring_10k."""
    short = lambda n: f"{n // 10**6}m" if n >= 10**6 else f"{n // 1000}k" if n >= 1000 else n
    return [Row(workload, n, unit, checksum, f"{workload}_{short(n)}") for n in ns]


def triangle(n):
    return n * (n - 1) // 2


def prime_sum(n):
    primes, p = [], 1
    while len(primes) < n:
        p += 1
        if all(p % d for d in range(2, math.isqrt(p) + 1)):
            primes.append(p)
    return sum(primes)


def fib(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def churned(n, steps):
    """The checksum of churn(1) … churn(n). Xorshift is linear, so its matrix is squared to skip ahead."""
    def step(x):
        x ^= x << 13 & 2**64 - 1
        x ^= x >> 7
        return x ^ x << 17 & 2**64 - 1

    def apply(matrix, x):
        return reduce(xor, (column for bit, column in enumerate(matrix) if x >> bit & 1), 0)

    x, matrix = reduce(xor, range(n + 1)), [step(1 << bit) for bit in range(64)]
    while steps:
        x = apply(matrix, x) if steps & 1 else x
        matrix, steps = [apply(matrix, column) for column in matrix], steps >> 1
    return x >> 1


def share(n):
    return max(OPS // n, 1)


def operations(n):
    return n * share(n)


def each_counts_up(n):
    return n * triangle(share(n) + 1)


def writes(n):
    return n * math.ceil(share(n) / 10)


def waits(n):
    expired = operations(n) // 100
    return triangle(operations(n) - expired + 1) + expired


def header_lengths(n):
    return sum(len(f"/users/{i}/orders{i / 8:.3f} ms") for i in range(n))


def itself(n):
    return n


COMMON = [
    Row("spawn", 1_000_000, "ns/task", triangle),
    Row("spawn_join", 200_000, "ns/op", triangle),
    Row("skynet", 1_000_000, "ms", triangle),
    Row("yield", 1000, "ns/yield", lambda n: 1000 * n),
    Row("pingpong", 200_000, "ns/roundtrip", lambda n: triangle(n) + n),
    Row("mpmc", 250_000, "ns/msg", lambda n: 4 * triangle(n)),
    Row("select", 250_000, "ns/msg", lambda n: 4 * triangle(n)),
    Row("sieve", 3000, "ms", prime_sum),
    Row("fib", 30, "ms", fib),
    Row("mutex", 1000, "ns/op", lambda n: 1000 * n),
    Row("sleep", 100_000, "cpu-ns/sleep", lambda n: 55 * n),
    *sizes("parked", [100_000, 1_000_000], "bytes/task", triangle),
    Row("parked", 100_000, "bytes/task", triangle, "parked_100k_64k_stacks", env={"GOSCHED_STACK_SIZE": "64k"}),
    Row("hog", 200, "us-p99", itself),
    Row("blocking", 64, "ms", lambda n: 30 * n),
    Row("blocking_inline", 64, "ms", lambda n: 30 * n),
    Row("echo", 500, "ns/roundtrip", lambda n: 200 * triangle(n)),
    Row("http", 2, "requests/s", None, peers=["go", "tokio"], method="wrk", more_units=("us-p99", "cpu-ns/request")),
    Row("http", 2, "requests/s", None, "http_shared_cpu", peers=["go", "tokio"], method="wrk_beside",
        more_units=("us-p99",)),
    Row("plain_read_write", 20_000, "ns/call", triangle, peers=["threads"]),
    Row("plain_futex", 50_000, "ns/call", triangle, peers=["threads"]),
]

WIDE = [
    *sizes("ring", [10, 1000, 100_000], "ns/hop", lambda n: 10 * operations(n)),
    *sizes("fan", [8, 1000], "ns/job", each_counts_up),
    *(row for name in ["fan_2us", "fan_10us"]
      for row in sizes(name, [8, 100], "ns/job", lambda n: n * triangle(share(10 * n) + 1))),
    *sizes("workers", [8, 1000], "ns/job", lambda n: churned(OPS, MICROSECOND // 4)),
    Row("pipeline_1us", 10_000, "ns/item", lambda n: churned(n, 4 * MICROSECOND)),
    Row("pipeline_1us_unbuffered", 10_000, "ns/item", lambda n: churned(n, 4 * MICROSECOND)),
    Row("pipeline_50us", 400, "ns/item", lambda n: churned(n, 200 * MICROSECOND)),
    Row("pipeline_50us_unbuffered", 400, "ns/item", lambda n: churned(n, 200 * MICROSECOND)),
    *sizes("pairs", [2, 1000], "ns/roundtrip", each_counts_up),
    *sizes("parallel", [8, 10_000], "ms", lambda n: churned(n, 40_000 * MICROSECOND // n)),
    *sizes("bursts", [4, 100], "ns/task", each_counts_up),
    Row("big_256", 200_000, "ns/msg", lambda n: 2 * triangle(n)),
    Row("big_4k", 100_000, "ns/msg", lambda n: 2 * triangle(n)),
    *sizes("replies", [1, 1000], "ns/call", each_counts_up),
    *sizes("timeouts", [10, 10_000], "cpu-ns/wait", waits),
    Row("select_16", 5000, "ns/msg", lambda n: 16 * triangle(n)),
    Row("select_16_unbuffered", 5000, "ns/msg", lambda n: 16 * triangle(n)),
    *sizes("select_list", [64, 512], "ns/msg", lambda n: n * triangle(max(2048 // n, 1) + 1)),
    Row("thread_pingpong", 5000, "ns/roundtrip", lambda n: triangle(n) + n),
    Row("thread_feed", 100_000, "ns/msg", triangle),
    Row("thread_drain", 100_000, "ns/msg", triangle),
    *sizes("thread_calls", [4], "ns/call", lambda n: n * share(20 * n)),
    Row("async_spawn_join", 200_000, "ns/op", triangle, peers=["tokio"]),
    Row("async_yield", 1000, "ns/yield", lambda n: 1000 * n, peers=["tokio"]),
    Row("after_func", 100_000, "ns/timer", triangle),
    Row("after_func_stopped", 100_000, "ns/timer", itself),
    Row("thread_spawns", 100_000, "ns/task", triangle),
    *sizes("std_mutex", [4, 1000], "ns/op", operations),
    *sizes("std_rwlock", [4, 1000], "ns/op", writes),
    *sizes("std_condvar", [4, 1000], "ns/msg", each_counts_up),
    *sizes("std_mpsc", [4, 1000], "ns/msg", each_counts_up),
    *sizes("std_mpsc_unbuffered", [1], "ns/msg", each_counts_up),
    *sizes("std_map", [100], "ns/op", operations),
    *sizes("std_cache", [4, 1000], "ns/op", writes),
    *sizes("std_barrier", [4, 1000], "ns/wait", share),
    *sizes("std_philosophers", [5, 1000], "ns/meal", operations),
    *sizes("std_held", [100], "ns/op", operations),
    *sizes("files", [1, 1000], "ns/read", lambda n: 1024 * n * max(10_000 // n, 1)),
    *sizes("handlers", [100, 10_000], "ns/task", header_lengths),
    Row("handlers_parked", 10_000, "bytes/task", header_lengths),
    Row("cold_spawn", 1, "us/process", triangle, "startup", method="whole_process"),
    *sizes("cold_spawn", [1000], "ns/task", triangle),
    *sizes("cold_crowd", [100], "ns/task", triangle),
    Row("nap_p50", 300, "us-p50", itself),
    Row("nap_p99", 300, "us-p99", itself),
    Row("wake_p50", 100, "us-p50", itself),
    Row("wake_p99", 100, "us-p99", itself),
]

IDIOMS = [
    *sizes("daisy", [1000, 100_000], "ns/link", itself),
    *sizes("daisy_backwards", [100_000], "ns/link", itself),
    *sizes("broadcast", [10, 10_000], "ns/msg", each_counts_up),
    *sizes("funnel", [10, 10_000], "ns/msg", each_counts_up),
    *sizes("funnel_buffered", [10, 10_000], "ns/msg", each_counts_up),
    *sizes("actors", [100, 10_000, 50_000], "ns/msg", lambda n: 3 * OPS),
    *sizes("stencil", [8, 1000], "ns/step", lambda n: n * (share(n) // 4)),
    *sizes("limited", [4, 1000], "ns/task", lambda n: OPS // 4),
    Row("merge_sort", 200_000, "ms", itself),
    *sizes("strings", [4], "ns/msg", lambda n: 27 * operations(n)),
    *sizes("tickers", [10, 10_000], "cpu-ns/tick", lambda n: 10 * n),
    *sizes("cancel_tree", [100, 10_000], "ns/task", itself),
    *sizes("shared_done", [4, 1000], "ns/msg", lambda n: triangle(OPS + 1)),
    *sizes("requests", [1, 1000], "ns/request", lambda n: 3 * n * share(4 * n)),
    *sizes("deep_stacks", [1000], "ns/task", lambda n: 100 * n),
]

NETWORK = [
    *(row for name, ns in [("tcp", [1, 10, 2000]), ("tcp_deadlines", [100]), ("unix", [1, 100]), ("pipes", [1, 100]),
                           ("udp", [1, 100])]
      for row in sizes(name, ns, "ns/roundtrip", lambda n: 200 * n * (10_000 // n))),
    *sizes("connects", [1, 50], "ns/connection", lambda n: 100 * n * (1000 // n)),
    *sizes("bulk", [1, 20], "ns/64KiB", lambda n: 65_536 * n * (2000 // n)),
]

SERVICE = [
    Row("service", 4, "us-p99", None, "service_mixed", peers=["go", "tokio"], method="below_gos_peak",
        more_units=("us-p50",), load={"connections": 1000, "long": ["/compute/20000=10"]}),
    *(Row("service", 2, "cpu-us/request", None, f"service_{name}", peers=["go", "tokio", "threads"], method="fixed_rate",
          more_units=("us-p50",), load={"connections": 10, "rate": rate})
      for name, rate in [("100", 100), ("1k", 1000), ("10k", 10_000)]),
]

SCALE = [
    *sizes("cold_crowd", [10_000, 100_000, 1_000_000], "ns/task", triangle),
    *(Row("parked", n, "bytes/task", triangle, f"memory_{size}")
      for n, size in [(10_000, "10k"), (100_000, "100k"), (1_000_000, "1m")]),
]

SYNC = [
    Row("sync_mutex_free", 1_000_000, "ns/op", itself),
    *sizes("sync_mutex", [4, 1000], "ns/op", operations),
    *sizes("sync_rwlock_read", [4], "ns/op", operations),
    *sizes("sync_rwlock", [4, 1000], "ns/op", writes),
    Row("sync_waitgroup", 1_000_000, "ns/op", itself),
    *sizes("sync_waitgroup_go", [4, 1000], "ns/task", operations),
    *sizes("sync_pool", [4], "ns/op", operations),
    *sizes("context_cancel", [4], "ns/op", operations),
    *sizes("context_timeout", [4], "ns/op", operations),
]

SCHEDULER = [
    Row("heartbeat", 1000, "us-p99", itself, peers=[]),
    *(Row(f"woken_by_{kind}", 500, "us-p99", itself, peers=[]) for kind in ["thread", "socket", "call", "channel", "lock"]),
    Row("woken_beside_low", 500, "us-p99", itself, peers=[]),
    *(Row(f"sharing_{row.name}", row.n, "shared-ops/1k-switches", row.checksum, peers=[])
      for row in COMMON if row.name in NINE),
    *(Row(row.workload, row.n, row.unit, row.checksum, f"{row.name}_with_low", env={"BENCH_WITH_LOW": "1"}, peers=[])
      for row in COMMON if row.name in NINE),
]

ADOPTED = [
    Row("std_thread_spawn_join", 10_000, "ns/op", triangle, peers=["threads"]),
    Row("std_thread_pingpong", 20_000, "ns/roundtrip", lambda n: triangle(n) + n, peers=["threads"]),
    Row("std_thread_parked", 10_000, "bytes/task", triangle, "std_thread_parked_10k", peers=["threads"]),
    Row("std_thread_parked", 100_000, "bytes/task", triangle, "std_thread_parked_100k", peers=[]),
]

def web(workload, name, path, connections):
    return Row(workload, 3, "requests/s", None, name, peers=["go", "tokio"], method="web_load", web=True,
               more_units=("us-p99", "cpu-ns/request"), load={"path": path, "connections": connections})


WEB = [
    web("web", "web_text", "/", 100),
    web("web", "web_json", "/json", 100),
    web("web_axum", "web_axum_text", "/", 100),
    web("web_axum", "web_axum_json", "/json", 100),
    web("web", "web_block_2k", "/block", 2000),
    web("web", "web_block_10k", "/block", 10_000),
    Row("web", 10_000, "bytes/connection", None, "web_idle", peers=["go", "tokio"], method="web_idle", web=True),
    Row("web_tls", 2000, "bytes/connection", None, "web_idle_tls", peers=["go", "tokio"], method="web_idle", web=True),
]

SIM = [
    Row("sim_runs", 1000, "runs/s", lambda n: n * triangle(10), peers=[], sim=True),
    *(Row(f"sim_echo_{clients}", 5000 // clients, "roundtrips/s", lambda n, clients=clients: 8 * clients * triangle(n),
          peers=["turmoil"], sim=True) for clients in [1, 10, 100]),
    Row("clock", 1_000_000, "ns/op", itself, "clock_without_sim", peers=[]),
    Row("clock", 1_000_000, "ns/op", itself, "clock_with_sim", peers=[], sim=True),
]

GROUPS = {"common": COMMON, "wide": WIDE, "idioms": IDIOMS, "network": NETWORK, "service": SERVICE, "scale": SCALE,
          "sync": SYNC, "scheduler": SCHEDULER, "adopted": ADOPTED, "web": WEB, "sim": SIM}
ROWS = {row.name: row for rows in GROUPS.values() for row in rows}
for group, rows in GROUPS.items():
    for row in rows:
        if row.peers is None:
            row.peers = SCHEDULERS if group == "common" else ["go"]

# Sizes to fall back on when the full size fails. Such cells are marked and never count as best.
REDUCED = {
    ("threads", "spawn"): 20_000,
    ("threads", "spawn_join"): 20_000,
    ("threads", "sleep"): 5_000,
    ("threads", "parked_100k"): 5_000,
    ("may", "sleep"): 25_000,
    ("may", "parked_100k"): 25_000,
}
