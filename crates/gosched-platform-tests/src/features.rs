//! Every feature's items exist on every platform. Those that need goroutines say so where there are none.

use std::io::{self, ErrorKind};
use std::panic::catch_unwind;

use gosched::debug::{self, Profile, ProfileKind, Profiler, Tracer};
use gosched::{Backend, metrics, sim};

#[gosched::main]
fn main() {
    assert!(Profile::goroutines().to_pprof().starts_with(b"\x1f\x8b"));
    assert!(metrics::snapshot().to_prometheus().contains("gosched_spawned_total"));
    assert_eq!(gosched::go(debug::in_current_span(|| 7)).join().unwrap(), 7);
    works_or_is_unsupported(debug::serve(0).map(|server| server.local_addr()));
    works_or_is_unsupported(Profiler::start(ProfileKind::Block).map(Profiler::finish));
    works_or_is_unsupported(Tracer::start(io::sink()).and_then(Tracer::finish));
    match catch_unwind(|| sim::run(1, sim::settle)) {
        Ok(()) => assert_eq!(gosched::backend(), Backend::Goroutines),
        Err(panic) => {
            let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            assert!(text.unwrap().contains("needs the goroutine back end"));
        }
    }
    println!("{:?}", gosched::backend());
}

fn works_or_is_unsupported<T>(result: io::Result<T>) {
    if let Err(error) = result {
        assert_eq!((error.kind(), gosched::backend()), (ErrorKind::Unsupported, Backend::Threads), "{error}");
    }
}
