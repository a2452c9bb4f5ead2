//! Spawning with little stack, or with little room.

use std::sync::RwLock;
use std::thread::{self, Builder};

use crate::{adopted, support};

fn small() -> Builder {
    Builder::new().stack_size(32 << 10)
}

fn spawn_one() {
    assert!(thread::spawn(gosched::id).join().unwrap().is_some());
}

#[test]
fn a_small_stack_is_enough_for_a_spawn_that_starts_a_runtime_or_a_scheduler() {
    adopted(|| {
        gosched::with_os_threads(|| small().spawn(spawn_one)).unwrap().join().unwrap();
        let changed = || {
            assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) }, 0);
            spawn_one();
        };
        small().spawn(changed).unwrap().join().unwrap();
    });
}

/// How many threads with such a stack can live at once.
fn how_many_fit(stack_bytes: usize) -> usize {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write().unwrap();
        let spawn = || Builder::new().stack_size(stack_bytes).spawn_scoped(scope, || drop(gate.read())).ok();
        let threads: Vec<_> = std::iter::from_fn(spawn).collect();
        drop(closed);
        threads.into_iter().map(|thread| thread.join().unwrap()).count()
    })
}

#[test]
fn threads_that_have_been_joined_leave_room_for_those_of_another_size() {
    if support::is_emulated() {
        return;
    }
    adopted(|| {
        spawn_one();
        let bytes = (support::status("VmSize") << 10) as u64 + (2 << 30);
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
        let counts = [16 << 20, 32 << 20, 16 << 20].map(how_many_fit);
        assert!(counts.iter().all(|&count| count >= 16), "{counts:?}");
    });
}
