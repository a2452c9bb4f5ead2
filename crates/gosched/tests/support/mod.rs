//! What the test suites share: time limits, child processes, and a look at the process from outside.

#![allow(dead_code, reason = "each suite uses a part")]
#![allow(clippy::new_without_default, reason = "a child is never made by default")]

use std::io::Read;
use std::panic::resume_unwind;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use gosched::{Builder, Priority, Runtime, RuntimeBuilder};

/// No test may take longer.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

pub const IN_CHILD: &str = "GOSCHED_TEST_CHILD";

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn procs(procs: usize) -> RuntimeBuilder {
    Runtime::builder().procs(procs)
}

/// Runs `f` on a plain thread, and fails if it outlasts the time limit.
pub fn limited<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, finished) = channel::<()>();
    let thread = thread::spawn(move || (f(), drop(done)).0);
    assert_ne!(finished.recv_timeout(TIME_LIMIT), Err(RecvTimeoutError::Timeout), "the test ran out of time");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `f` as the main goroutine of a new runtime, in this process and within the time limit.
pub fn run<T: Send + 'static>(settings: RuntimeBuilder, f: impl FnOnce() -> T + Send + 'static) -> T {
    limited(move || settings.build().unwrap().run(f))
}

/// Runs `f` as a main goroutine on this process's back end, and again in a child on the thread back end. It must be
/// the whole of its test.
pub fn on_both_back_ends(settings: RuntimeBuilder, f: fn()) {
    if !is_child() {
        run(settings.clone(), f);
    }
    Child::new().env("GOSCHED_BACKEND", "threads").run(|| settings.build().unwrap().run(f)).assert_success();
}

/// Runs `f` as a main goroutine in a process of its own, where threads and memory can be counted. It must be the
/// whole of its test.
pub fn isolated(settings: RuntimeBuilder, f: fn()) {
    Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| settings.build().unwrap().run(f)).assert_success();
}

/// Runs `f` as a main goroutine in a child on each back end, and returns what each wrote to standard error. It must be
/// the whole of its test.
pub fn alone_on_both_back_ends(settings: RuntimeBuilder, f: fn()) -> [String; 2] {
    ["goroutines", "threads"].map(|backend| {
        let child = Child::new().env("GOSCHED_BACKEND", backend);
        child.run(|| settings.clone().build().unwrap().run(f)).assert_success().stderr
    })
}

pub fn is_child() -> bool {
    std::env::var_os(IN_CHILD).is_some()
}

/// The emulator that runs this program, and its arguments, as `.ci/ports` gives them.
fn emulator() -> Vec<String> {
    std::env::var("GOSCHED_TEST_RUNNER").unwrap_or_default().split_whitespace().map(String::from).collect()
}

pub fn is_emulated() -> bool {
    !emulator().is_empty()
}

/// A command that runs this program again.
pub fn this_program() -> Command {
    let mut words = emulator().into_iter().map(Into::into).chain([std::env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// A second run of the calling test, in a child process.
pub struct Child(pub Command);

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Child {
    pub fn new() -> Child {
        let mut command = this_program();
        let test = thread::current().name().expect("the test harness names its threads").to_owned();
        command.args([&test, "--exact", "--nocapture", "--quiet"]).env(IN_CHILD, "1");
        if cfg!(panic = "abort") {
            // As `.ci/hosts` runs the parent. Otherwise the harness would start a child of its own.
            command.args(["-Zunstable-options", "--force-run-in-process"]);
        }
        Child(command)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Child {
        self.0.env(name, value);
        self
    }

    /// Lets `f` change anything else about how the child starts.
    pub fn prepare(mut self, f: impl FnOnce(&mut Command)) -> Child {
        f(&mut self.0);
        self
    }

    pub fn preload(self, library: &std::path::Path) -> Child {
        match is_emulated() {
            true => self.env("QEMU_SET_ENV", format!("LD_PRELOAD={}", library.display())),
            false => self.env("LD_PRELOAD", library),
        }
    }

    /// The child runs the test from its start, and on first reaching this call runs `f` and exits. So a test may have
    /// one such call, though it may loop over it. The child's standard input stays open and silent.
    pub fn run(self, f: impl FnOnce()) -> Output {
        if is_child() {
            f();
            std::process::exit(0);
        }
        let output = self.output();
        assert!(output.stdout.contains("running 1 test"), "the child did not find its test:\n{}", output.stdout);
        output
    }

    /// Waits for the child, within the time limit.
    pub fn output(mut self) -> Output {
        let mut child = self.0.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap()));
        let deadline = Instant::now() + TIME_LIMIT;
        let status = loop {
            match child.try_wait().unwrap() {
                Some(status) => break status,
                None if Instant::now() > deadline => child.kill().unwrap(),
                None => thread::sleep(ms(2)),
            }
        };
        let output = Output { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() };
        assert!(Instant::now() <= deadline, "the child ran out of time:\n{}", output.stderr);
        output
    }
}

impl Output {
    #[track_caller]
    pub fn assert_success(self) -> Output {
        assert!(self.status.success(), "the child ended with {}:\n{}", self.status, self.stderr);
        self
    }
}

fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

/// A number from `/proc/self/status`.
pub fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn threads() -> usize {
    status("Threads")
}

/// Resident memory and page tables, in bytes.
pub fn memory() -> usize {
    (status("VmRSS") + status("VmPTE")) << 10
}

/// The kernel's id for the OS thread that the caller is on.
pub fn os_thread() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

/// Sleeps in a system call that no hook sees.
pub fn block_thread(duration: Duration) {
    let mut left = duration.try_into().unwrap();
    while let rustix::thread::NanosleepRelativeResult::Interrupted(rest) = rustix::thread::nanosleep(&left) {
        left = rest;
    }
}

/// Waits for `condition`, which must come true within half the time limit.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIME_LIMIT / 2;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        thread::sleep(ms(2));
    }
}

/// Computes, without ever entering the runtime, until `stop` is set.
pub fn spin_until(stop: &AtomicBool) {
    while !stop.load(std::sync::atomic::Ordering::SeqCst) {
        std::hint::spin_loop();
    }
}

/// The ids of the process's threads whose names begin with `prefix`.
pub fn threads_named(prefix: &str) -> Vec<i32> {
    let id_if_named = |thread: std::fs::DirEntry| {
        let is_named = std::fs::read_to_string(thread.path().join("comm")).ok()?.starts_with(prefix);
        thread.file_name().to_str()?.parse().ok().filter(|_| is_named)
    };
    std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(id_if_named).collect()
}

/// How often the process's threads have gone to sleep.
pub fn sleeps() -> usize {
    let of_thread = |thread: std::io::Result<std::fs::DirEntry>| {
        let status = std::fs::read_to_string(thread.ok()?.path().join("status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?.trim().parse::<usize>().ok()
    };
    std::fs::read_dir("/proc/self/task").unwrap().filter_map(of_thread).sum()
}

/// Runs `f` while `count` goroutines repeat `step`, which need never enter the runtime.
pub fn beside<T>(count: usize, priority: Priority, step: impl Fn() + Sync, f: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stop = AtomicBool::new(false);
    let repeat = || {
        while !stop.load(Relaxed) {
            step();
        }
    };
    gosched::scope(|s| {
        let _stop = Stop(&stop);
        (0..count).for_each(|_| drop(Builder::new().priority(priority).go_scoped(s, repeat).unwrap()));
        f()
    })
}
