//! `consumers/` reads a trace with Perfetto's own schema. These look at how one starts and ends.

use std::io::{self, Write};
use std::sync::mpsc;

use gosched::debug::Tracer;

use crate::named;
use crate::support::{Child, isolated, ms, procs};

fn count(trace: &[u8], text: &str) -> usize {
    trace.windows(text.len()).filter(|window| *window == text.as_bytes()).count()
}

#[test]
fn a_trace_has_each_run_between_its_start_and_its_finish_and_there_is_one_at_a_time() {
    isolated(procs(1).time_slice(ms(600_000)), || {
        for _ in 0..2 {
            named("too early", || ()).join().unwrap();
            let tracer = Tracer::start(Vec::new()).unwrap();
            assert_eq!(Tracer::start(Vec::new()).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
            for _ in 0..100 {
                named("short-lived", || ()).join().unwrap();
            }
            let trace = tracer.finish().unwrap();
            assert_eq!((count(&trace, "short-lived"), count(&trace, "too early")), (100, 0));
        }
    });
}

#[test]
fn events_that_find_no_room_are_counted_in_the_trace() {
    /// Takes no write until it is let.
    struct Gated(mpsc::Receiver<()>, mpsc::Sender<()>, Vec<u8>);
    impl Write for Gated {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let _ = self.1.send(());
            let _ = self.0.recv();
            self.2.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    isolated(procs(1), || {
        let (gate, gated) = mpsc::channel();
        let (writing, is_writing) = mpsc::channel();
        let tracer = Tracer::start(Gated(gated, writing, Vec::new())).unwrap();
        is_writing.recv_timeout(ms(60_000)).unwrap();
        for _ in 0..20_000 {
            named("short-lived", || ()).join().unwrap();
        }
        drop(gate);
        let trace = tracer.finish().unwrap().2;
        assert!(count(&trace, "events lost") == 1 && (1000..20_000).contains(&count(&trace, "short-lived")));
    });
}

#[test]
fn a_secondary_schedulers_ps_are_shown_as_their_own_runtimes() {
    isolated(procs(1), || {
        let tracer = Tracer::start(Vec::new()).unwrap();
        named("on the primary", || ()).join().unwrap();
        let spawner = named("spawner", || {
            let _pinned = gosched::pin_thread();
            // SAFETY: it changes only this thread's nice value. The child inherits that, and so needs other threads.
            assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) }, 0);
            named("on the secondary", || ()).join().unwrap();
        });
        spawner.join().unwrap();
        let trace = tracer.finish().unwrap();
        assert!(count(&trace, "on the primary") >= 1 && count(&trace, "on the secondary") >= 1);
        assert_eq!(count(&trace, "P0 (secondary scheduler"), 1);
        assert_eq!(count(&trace, "of runtime"), 0);
    });
}

#[test]
fn a_failed_write_is_reported() {
    isolated(procs(1), || {
        let tracer = Tracer::start(std::fs::File::create("/dev/full").unwrap()).unwrap();
        assert_eq!(tracer.finish().unwrap_err().kind(), io::ErrorKind::StorageFull);
    });
}

#[test]
fn the_variable_traces_until_exit() {
    let directory = (!crate::support::is_child()).then(|| tempfile::tempdir().unwrap());
    let path = directory.as_ref().map(|directory| directory.path().join("My Trace.pftrace")).unwrap_or_default();
    let child = Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_TRACE", &path);
    child.run(|| named("last of all", || std::process::exit(0)).join().unwrap()).assert_success();
    assert!(count(&std::fs::read(path).unwrap(), "last of all") >= 1);
}
