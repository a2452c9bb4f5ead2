"""Has go tool pprof, promtool, Perfetto's schema, gdb and perf look at the program in src/main.rs.

usage: check.py PROGRAM PROGRAM_WITH_LINES. `.ci/consumers` installs the tools, and runs this.
"""

import collections
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import unittest
import urllib.request

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

PROGRAM = os.path.abspath(sys.argv.pop(1))
PROGRAM_WITH_LINES = os.path.abspath(sys.argv.pop(1))
GDB_SCRIPT = pathlib.Path(__file__).resolve().parent.parent / "crates/gosched/gosched-gdb.py"
TIME_LIMIT = 300


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


class Consumers(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = scratch.name
        self.start(PROGRAM)
        self.addCleanup(self.stop)

    def start(self, program):
        pipe = subprocess.PIPE
        environment = {**os.environ, "GOSCHED_DEBUG_ADDR": "0", "GOSCHED_BACKEND": "goroutines"}
        self.program = subprocess.Popen([program], stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=environment)
        self.url = re.search(r"http://[\d.:]+", self.program.stderr.readline())[0]
        self.assertEqual(self.program.stdout.readline(), "ready\n")

    def stop(self):
        try:
            self.assertEqual((self.program.communicate(timeout=TIME_LIMIT), self.program.returncode), (("", ""), 0))
        finally:
            self.program.kill()

    def get(self, path, body=None):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(self.url + path, body, timeout=TIME_LIMIT).read()

    def pprof(self, profile, *options):
        environment = {**os.environ, "PPROF_TMPDIR": self.scratch}
        return run("go", "tool", "pprof", *options, f"{self.url}/debug/pprof/{profile}", env=environment)

    def shares(self, profile, *options):
        """Each function's percentage of the profile, with that of its callees."""
        rows = re.findall(r"([\d.]+)% +(\S+)$", self.pprof(profile, "-top", *options), re.MULTILINE)
        return collections.Counter({name.removeprefix("gosched_consumers::"): float(share) for share, name in rows})

    def test_pprof_finds_the_hot_function_and_its_goroutine(self):
        shares = self.shares("profile?seconds=1", "-tagfocus=goroutine=hot", "-relative_percentages")
        self.assertGreater(min(shares["hot_function"], shares["hot_caller"]), 80, shares)

    def test_pprof_can_leave_out_inlined_calls(self):
        self.stop()
        self.start(PROGRAM_WITH_LINES)
        self.assertRegex(self.pprof("profile?seconds=1", "-top"), r"inlined_loop \(inline\)")
        without = self.pprof("profile?seconds=1", "-top", "-noinlines")
        self.assertIn("hot_function", without)
        self.assertNotIn("inlined_loop", without)

    def test_pprof_disassembles_the_hot_function(self):
        self.assertRegex(self.pprof("profile?seconds=1", "-disasm=hot_function"), r"\d+m?s +[\d.]+m?s +[0-9a-f]+: ")

    def test_pprof_names_a_stripped_program_from_the_file_with_its_build_id(self):
        self.stop()
        run("strip", "-o", f"{self.scratch}/stripped", PROGRAM_WITH_LINES)
        self.start(f"{self.scratch}/stripped")
        build_id = re.search(r"Build ID: (\w+)", run("readelf", "--notes", PROGRAM_WITH_LINES))[1]
        self.assertIn(f"Build ID: {build_id}", self.pprof("goroutine", "-top"))
        self.assertIn("hot_caller", self.pprof("profile?seconds=1", "-top", PROGRAM_WITH_LINES))
        self.assertIn("contended_lock", self.pprof("mutex?seconds=1", "-top", PROGRAM_WITH_LINES))

    def test_the_addresses_in_a_profile_can_be_posted_for_their_names(self):
        raw = self.pprof("goroutine", "-raw")
        address = re.search(r"(0x[0-9a-f]+) M=1 gosched_consumers::parked_function", raw)[1]
        self.assertIn(f"{address} gosched_consumers::parked_function", self.get("/debug/pprof/symbol", address.encode()).decode())

    def test_pprof_gets_the_change_in_goroutines(self):
        top = self.pprof("goroutine?seconds=1", "-top")
        self.assertRegex(top, r"Duration: [\d.]+m?s")
        self.assertNotIn("parked_function", top)

    def test_pprof_finds_the_contended_lock(self):
        self.assertGreater(self.shares("mutex?seconds=1")["contended_lock"], 90)

    def test_pprof_finds_the_wait_in_a_channel(self):
        self.assertRegex(self.pprof("block?seconds=1", "-tags"), r"(?s)goroutine:.*pong.*state:.*chan receive")

    def test_pprof_finds_the_call_that_holds_its_thread(self):
        self.assertGreater(self.shares("handoff?seconds=1")["call_that_does_not_park"], 50)

    def test_pprof_counts_the_parked_goroutines(self):
        self.assertRegex(self.pprof("goroutine", "-top"), r" 4 +[\d.]+% +gosched_consumers::parked_function")

    def test_promtool_accepts_the_metrics(self):
        metrics = self.get("/metrics").decode()
        self.assertIn('gosched_scheduling_latency_seconds_bucket{le="+Inf"}', metrics)
        run("promtool", "check", "metrics", input=metrics)

    def test_the_trace_decodes_with_perfettos_schema(self):
        trace = Trace.FromString(self.get("/debug/pprof/trace?seconds=2"))
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        self.assertEqual(trace.ByteSize(), size, "it has fields that the schema does not")
        tracks = {p.track_descriptor.uuid: p.track_descriptor.name for p in trace.packet if p.HasField("track_descriptor")}
        self.assertEqual(set(tracks.values()), {"gosched", "global queue", "P0", "P1"})
        running, flows, arrows, marks = {}, {}, set(), set()
        for packet in sorted((p for p in trace.packet if p.HasField("track_event")), key=lambda p: p.timestamp):
            event, track = packet.track_event, tracks[packet.track_event.track_uuid]
            if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                self.assertNotIn(track, running, "a P runs one goroutine at a time")
                self.assertEqual(event.debug_annotations[0].name, "goroutine")
                running[track] = event.name
                arrows.update((flows.pop(flow), event.name) for flow in event.terminating_flow_ids if flow in flows)
            elif event.type == TrackEvent.TYPE_SLICE_END:
                del running[track]
            else:
                marks.add(event.name)
                flows.update((flow, running.get(track)) for flow in event.flow_ids)
        self.assertEqual(running, {})
        self.assertEqual(marks, {"ready", "steal", "preempt", "hand-off"})
        self.assertLessEqual({("ping", "pong"), ("locker", "locker")}, arrows)

    def test_gdb_lists_goroutines_and_unwinds_them(self):
        options = ["-batch", "-nx", "-iex", "set debuginfod enabled off", "-x", GDB_SCRIPT, "-p", str(self.program.pid)]
        output = run("gdb", *options, "-ex", "info goroutines", "-ex", "goroutine all bt")
        self.assertEqual(output.count(r'"parked <\"\u00e9\">\n" [waiting at consumers/src/main.rs:'), 2 * 4, output)
        entries = re.findall(r'(?m)^goroutine \d+ ".*\n(?:#.*\n)+', output)
        stacks = {re.search(r'"(\w+)', entry)[1]: entry for entry in entries}
        for name, function in [("parked", "parked_function"), ("hot", "hot_caller"), ("locker", "contended_lock")]:
            self.assertRegex(stacks[name], rf"(?s){function}.*slot_loop.*stack_root[^\n]*\n$")

    def test_perf_unwinds_a_goroutine(self):
        data = f"{self.scratch}/perf.data"
        options = ["-e", "cpu-clock:u", "-F", "200", "--call-graph", "dwarf", "--no-buildid-cache", "-o", data]
        run("perf", "record", *options, "-p", str(self.program.pid), "--", "sleep", "1")
        samples = run("perf", "script", "-i", data, "-F", "ip,sym", "--no-inline").split("\n\n")
        hot = [sample for sample in samples if "hot_function" in sample]
        whole = [sample for sample in hot if re.search(r"(?s)hot_caller.*slot_loop.*stack_root", sample)]
        self.assertGreater(len(whole), 0.9 * len(hot), hot[:3])


unittest.main(verbosity=2)
