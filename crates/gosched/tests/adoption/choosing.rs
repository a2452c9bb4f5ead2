//! Which threads are adopted.

use std::ffi::c_void;
use std::panic::{catch_unwind, resume_unwind};
use std::thread;

use gosched::{adopt_threads, go, with_os_threads};

use crate::support::{self, Child};
use crate::{adopted, child, is_next_adopted};

#[test]
fn none_is_until_the_program_asks_and_asking_twice_does_no_harm() {
    let output = child().run(|| {
        assert!(!is_next_adopted() && !gosched::run(is_next_adopted));
        for _ in 0..2 {
            gosched::run(adopt_threads);
            assert!(is_next_adopted() && gosched::run(is_next_adopted));
        }
    });
    output.assert_success();
}

#[test]
fn the_argument_of_main_asks() {
    #[gosched::main(adopt_threads, procs = 3)]
    fn main() {
        assert_eq!(thread::spawn(|| gosched::id().map(|_| gosched::procs())).join().unwrap(), Some(3));
    }
    child().run(|| _ = main()).assert_success();
}

#[test]
fn the_thread_back_end_adopts_none() {
    let output = Child::new().env("GOSCHED_BACKEND", "threads").run(|| {
        adopt_threads();
        assert!(!is_next_adopted() && !gosched::run(is_next_adopted));
    });
    output.assert_success();
}

#[cfg(panic = "unwind")]
#[test]
fn with_os_threads_nests_unwinds_and_is_not_inherited() {
    adopted(|| {
        let check = || {
            with_os_threads(|| {
                assert!(!with_os_threads(is_next_adopted));
                assert!(!is_next_adopted());
                assert!(thread::spawn(is_next_adopted).join().unwrap());
                assert!(go(is_next_adopted).join().unwrap());
            });
            assert!(catch_unwind(|| with_os_threads(|| resume_unwind(Box::new(())))).is_err());
            assert!(is_next_adopted());
        };
        check();
        thread::spawn(check).join().unwrap();
    });
}

#[test]
fn a_c_librarys_threads_and_a_goroutines_own_stay_real() {
    extern "C" fn is_goroutine(_: *mut c_void) -> *mut c_void {
        std::ptr::without_provenance_mut(gosched::id().is_some().into())
    }
    adopted(|| {
        let start_as_c_does = || unsafe {
            let mut thread = 0;
            let mut result = std::ptr::dangling_mut();
            assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), is_goroutine, std::ptr::null_mut()), 0);
            assert_eq!(libc::pthread_join(thread, &mut result), 0);
            result.addr()
        };
        assert_eq!(thread::spawn(start_as_c_does).join().unwrap(), 0);
        let own = gosched::Builder::new().name("on its own").os_thread();
        let seen = own.go(|| (support::threads_named("on its own") == [support::os_thread()], is_next_adopted()));
        assert_eq!(seen.unwrap().join().unwrap(), (true, true));
    });
}

#[cfg(feature = "sim")]
#[test]
fn a_simulation_keeps_its_threads_to_itself() {
    adopted(|| {
        assert!(gosched::sim::run(0, || thread::spawn(gosched::is_simulated).join().unwrap()));
        assert!(!thread::spawn(gosched::is_simulated).join().unwrap());
        assert!(is_next_adopted());
    });
}
