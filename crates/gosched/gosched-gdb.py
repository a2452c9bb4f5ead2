"""Shows goroutines in gdb. It needs symbols, but no debug information.

    (gdb) source gosched-gdb.py
    (gdb) info goroutines
    (gdb) goroutine 7 bt

Goroutines that have not started are not listed. Those with threads of their own are in `info threads`.
"""

import collections
import json
import struct

import gdb
import gdb.unwinder

# The words of GOSCHED_LAYOUT in src/sched/debugger.rs: where the list of slots is, and then offsets of fields.
Layout = collections.namedtuple(
    "Layout", "list_start list_end node_to_g on_cpu state m waiter task tid id name site wait_site a_location its_line"
)

# GState in src/sched/g.rs.
STATES = ["runnable", "runnable", "running", "waiting", "blocking its thread"]

# The registers of a Context in src/sys/arch, which a G starts with.
CONTEXT = {"i386:x86-64": ["rsp", "rip", "rbp", "rbx"]}


def read(address, form="q"):
    values = struct.unpack(form, gdb.selected_inferior().read_memory(address, struct.calcsize(form)))
    return values[0] if len(values) == 1 else values


def text(address, length):
    return bytes(gdb.selected_inferior().read_memory(address, length)).decode(errors="replace") if length else ""


def location(address):
    file, length, line = read(address, "qqI")
    return f"{text(file, length)}:{line}"


def layout():
    try:
        with gdb.with_parameter("language", "c"):
            address = int(gdb.parse_and_eval("(long) &GOSCHED_LAYOUT"))
    except gdb.error:
        raise gdb.GdbError("This program does not use gosched, or has been stripped.") from None
    found = Layout(*read(address, f"{len(Layout._fields)}q"))
    if not found.list_start:
        raise gdb.GdbError("No runtime has started, or this is the thread back end: try `info threads`.")
    if read(found.a_location, "qqI")[2] != found.its_line:
        raise gdb.GdbError("This script does not match the program's version of gosched or of Rust.")
    return found


class Goroutine:
    def __init__(self, at, g):
        self.at, self.g, self.task = at, g, read(g + at.task)
        self.id = read(self.task + at.id)
        # The kernel's id for the thread that it is on, if any.
        self.thread = read(read(g + at.m) + at.tid, "i") if read(g + at.on_cpu, "?") else None

    def name(self):
        string = read(self.task + self.at.name)
        if not string:
            return ""
        # Whatever their order, a String's length is no more than its capacity, and that less than its address.
        length, _, address = sorted(read(string, "3q"))
        return " " + json.dumps(text(address, length))

    def __str__(self):
        status = STATES[read(self.g + self.at.state, "B")]
        if self.thread:
            status += f", LWP {self.thread}"
        elif status == "waiting":
            status += " at " + location(read(read(self.g + self.at.waiter) + self.at.wait_site))
        return f"goroutine {self.id}{self.name()} [{status}], spawned at {location(read(self.task + self.at.site))}"


def goroutines():
    at, found = layout(), []
    node = read(at.list_start)
    while node != at.list_end:
        if not node:
            raise gdb.GdbError("The goroutines' memory is missing, as it may be from a core file that gdb wrote.")
        if read(node + at.node_to_g + at.task):
            found.append(Goroutine(at, node + at.node_to_g))
        node = read(node)
    return sorted(found, key=lambda goroutine: goroutine.id)


class Splice(gdb.unwinder.Unwinder):
    """Makes a suspended goroutine appear to be the caller of a thread's innermost frame. It changes no register."""

    def __init__(self, frame, goroutine):
        super().__init__("gosched")
        self.sp, self.pc = frame.read_register("sp"), frame.read_register("pc")
        names = CONTEXT[frame.architecture().name()]
        self.registers = dict(zip(names, read(goroutine.g, f"{len(names)}q")))
        self.spliced = False

    def __call__(self, frame):
        if self.spliced or frame.read_register("sp") != self.sp:
            return None
        self.spliced = True
        # gdb stops at a caller whose stack is below its callee's.
        identity = collections.namedtuple("FrameId", "sp pc")(gdb.Value(8).cast(self.sp.type), self.pc)
        info = frame.create_unwind_info(identity)
        for name, value in self.registers.items():
            info.add_saved_register(name, gdb.Value(value).cast(frame.read_register(name).type))
        return info


def frames():
    frame = gdb.newest_frame()
    while frame:
        yield frame
        frame = frame.older()


def run_suspended(goroutine, command):
    splice = Splice(gdb.newest_frame(), goroutine)
    gdb.unwinder.register_unwinder(None, splice, replace=True)
    try:
        stack = list(frames())
        # The thread's own frame comes first, after any that are inlined in it.
        own = 1 + next(level for level, frame in enumerate(stack) if frame.type() != gdb.INLINE_FRAME)
        stack[own].select()
        gdb.execute(f"bt -{len(stack) - own}" if command in ("bt", "backtrace", "where") else command)
    finally:
        splice.enabled = False
        gdb.invalidate_cached_frames()


class InfoGoroutines(gdb.Command):
    """List the goroutines that have started."""

    def invoke(self, arguments, from_tty):
        for goroutine in goroutines():
            print(goroutine)


class InGoroutine(gdb.Command):
    """Run a command, by default `bt`, on a goroutine's stack.
Usage: goroutine ID|all [COMMAND]"""

    def invoke(self, arguments, from_tty):
        which, _, command = arguments.strip().partition(" ")
        command = command.strip() or "bt"
        chosen = [goroutine for goroutine in goroutines() if which in ("all", str(goroutine.id))]
        if not chosen:
            raise gdb.GdbError(f"There is no goroutine {which!r}. Give an id from `info goroutines`, or `all`.")
        selected = gdb.selected_thread()
        threads = {thread.ptid[1]: thread for thread in gdb.selected_inferior().threads()}
        for goroutine in chosen:
            print(goroutine)
            try:
                if goroutine.thread:
                    threads[goroutine.thread].switch()
                    gdb.execute(command)
                else:
                    run_suspended(goroutine, command)
            finally:
                selected.switch()


InfoGoroutines("info goroutines", gdb.COMMAND_STATUS)
InGoroutine("goroutine", gdb.COMMAND_STACK)
