"""What the machine is, and what Linux counts of a process on it."""

import mmap
import os
import platform
import re
import resource
from pathlib import Path

from common_host import GUARD_ADVICE

CPUS = Path("/sys/devices/system/cpu")
SPARE_DESCRIPTORS = 1000  # for all but connections


def text_of(path, default=""):
    try:
        return Path(path).read_text().strip()
    except OSError:
        return default


def node_of(cpu):
    return min((int(node.name[4:]) for node in (CPUS / f"cpu{cpu}").glob("node[0-9]*")), default=0)


def cache_of(cpu):
    return int(text_of(CPUS / f"cpu{cpu}/cache/index3/id", "0"))


def cores():
    """The CPUs of each core that we may use. Those of one node come together, and within it those of one cache."""
    allowed = sorted(os.sched_getaffinity(0), key=lambda cpu: (node_of(cpu), cache_of(cpu), cpu))
    siblings = {}
    for cpu in allowed:
        siblings.setdefault(text_of(CPUS / f"cpu{cpu}/topology/thread_siblings_list", cpu), []).append(cpu)
    # A small virtual machine may be the two threads of one core.
    return list(siblings.values()) if len(siblings) > 1 else [[cpu] for cpu in allowed]


def has_guard_markers():
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        try:
            page.madvise(GUARD_ADVICE[0])
        except OSError:
            return False
    return True


def description():
    cpus = os.sched_getaffinity(0)
    model = re.search(r"^model name\s*: (.*)", text_of("/proc/cpuinfo"), re.MULTILINE)
    return {
        "kernel": platform.release(),
        "processor": model[1] if model else platform.machine(),
        "CPUs": len(cpus),
        "cores": len(cores()),
        "last-level caches": len({(node_of(cpu), cache_of(cpu)) for cpu in cpus}),
        "nodes": len({node_of(cpu) for cpu in cpus}),
        "vm.max_map_count": text_of("/proc/sys/vm/max_map_count"),
        "guard markers": has_guard_markers(),
    }


def connection_limits():
    """How many connections each setting allows."""
    first, last = map(int, text_of("/proc/sys/net/ipv4/ip_local_port_range").split())
    return {
        "ulimit -n": max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS, 100),
        # Once half of the ports are in use, the kernel takes much longer to find a free one.
        "sysctl net.ipv4.ip_local_port_range": (last - first) // 2,
    }


def interrupts():
    """Those that one CPU has sent to another, in the whole machine."""
    lines = map(str.split, text_of("/proc/interrupts").splitlines())
    return sum(int(word) for words in lines if re.fullmatch(r"(RES|CAL|IPI\d+):", words[0])
               for word in words[1:] if word.isdigit())


def thread_cpu_ns(pid, name):
    """The CPU time of the process's threads that have this name."""
    return sum(int(text_of(task / "schedstat", "0").split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()
               if text_of(task / "comm") == name)


def resident_bytes(pid):
    return 1024 * sum(map(int, re.findall(r"^Vm(?:RSS|PTE):\s*(\d+)", text_of(f"/proc/{pid}/status"), re.MULTILINE)))
