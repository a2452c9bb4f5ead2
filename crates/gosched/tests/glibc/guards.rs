//! Crowds on kernels that have no guard marks, where guards cost mappings or need `userfaultfd`.

use std::collections::BTreeSet;
use std::sync::Mutex;

use gosched::metrics::snapshot;
use gosched::sync::WaitGroup;
use gosched::{chan, scope};

use crate::exhaustion::use_up_mappings;
use crate::sandbox::{deny_guard_marks, has_userfaultfd, kill_for, most_mappings, own_stack};
use crate::stacks::assert_guarded;
use crate::support::{Child, is_emulated, procs};

/// The standard error of a child that runs `f` with these guards, and succeeds.
fn messages(guards: &str, f: impl FnOnce()) -> String {
    Child::new().env("GOSCHED_BACKEND", "goroutines").env("GOSCHED_GUARDS", guards).run(f).assert_success().stderr
}

fn on_small_stacks(f: impl FnOnce() + Send) {
    procs(2).stack_size(64 << 10).build().unwrap().run(f);
}

/// Parks `count` goroutines, and shows `meanwhile` where their stacks end. Each checks its guard before and after.
fn crowd(count: usize, meanwhile: impl FnOnce(&BTreeSet<usize>)) {
    let ends = Mutex::new(BTreeSet::new());
    let arrived = WaitGroup::new();
    let (release, released) = chan::bounded::<()>(0);
    arrived.add(count as _);
    scope(|s| {
        for _ in 0..count {
            s.go(|| {
                let end = own_stack().start;
                assert_guarded(end);
                ends.lock().unwrap().insert(end);
                arrived.done();
                released.recv().unwrap_err();
                assert_guarded(end);
            });
        }
        arrived.wait();
        meanwhile(&ends.lock().unwrap());
        drop(release);
    });
}

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// Makes small mappings that the kernel places, and cannot merge. Returns where.
fn map_pages(count: usize) -> Vec<usize> {
    let map = |index: usize| {
        let access = if index.is_multiple_of(2) { libc::PROT_READ } else { libc::PROT_NONE };
        let page =
            unsafe { libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) };
        assert_ne!(page, libc::MAP_FAILED);
        page as usize
    };
    (0..count).map(map).collect()
}

#[test]
fn forty_five_thousand_stacks_keep_their_guards_and_the_program_maps_elsewhere() {
    // The emulator's address space is too small for so many gaps.
    if is_emulated() {
        return;
    }
    let messages = messages("auto", || {
        deny_guard_marks();
        on_small_stacks(|| {
            crowd(45_000, |ends| {
                for page in map_pages(10_000) {
                    assert_eq!(ends.range(page + 1..=page + (64 << 10)).next(), None, "a guard was handed out");
                }
            });
            assert_eq!(snapshot().guard_moves, 0);
        });
    });
    assert_eq!(messages, "");
}

#[test]
fn past_the_limit_guards_move_which_is_counted_and_said_once() {
    const GOROUTINES: usize = crate::sized(200_000, 55_000);
    let must_move = GOROUTINES > most_mappings() / 4 * 3;
    let messages = messages("gaps", || {
        on_small_stacks(|| {
            crowd(GOROUTINES, |_| assert!(mappings() < most_mappings() / 4 * 3 + 1000));
            assert_eq!(snapshot().guard_moves > 0, must_move);
        });
    });
    assert_eq!(messages.matches("sysctl -w vm.max_map_count=").count(), usize::from(must_move), "{messages}");
}

#[test]
fn a_program_with_many_mappings_of_its_own_is_left_room_for_more() {
    messages("gaps", || {
        on_small_stacks(|| {
            use_up_mappings()(33_000);
            crowd(35_000, |_| drop(map_pages(3000)));
        });
    });
}

#[test]
fn with_userfaultfd_guards_never_move() {
    if has_userfaultfd() {
        let messages = messages("no-marks", || {
            on_small_stacks(|| crowd(55_000, |_| assert!(mappings() < most_mappings() / 4 + 1000)));
        });
        assert_eq!(messages, "");
    }
}

#[test]
fn userfaultfd_is_not_tried_under_a_filter() {
    if has_userfaultfd() {
        messages("userfaultfd", || {
            kill_for(libc::SYS_userfaultfd);
            on_small_stacks(|| crowd(100, |_| ()));
        });
    }
}

#[test]
fn userfaultfd_is_left_alone_once_a_filter_is_installed() {
    if !has_userfaultfd() {
        return;
    }
    messages("userfaultfd", || {
        on_small_stacks(|| {
            crowd(100, |_| {
                kill_for(libc::SYS_ioctl);
                crowd(1000, |_| ());
            });
        });
    });
}

#[test]
fn guards_outlive_the_closing_of_their_descriptor() {
    if !has_userfaultfd() {
        return;
    }
    messages("userfaultfd", || {
        on_small_stacks(|| {
            crowd(100, |_| {
                let is_ours = |number: &i32| {
                    let target = std::fs::read_link(format!("/proc/self/fd/{number}"));
                    target.is_ok_and(|target| target.to_string_lossy().contains("userfaultfd"))
                };
                // No hook sees this call.
                unsafe { rustix::io::close((0..100).find(is_ours).unwrap()) };
                let _takes_its_number = std::fs::File::open("/dev/null").unwrap();
                crowd(1000, |_| ());
            });
        });
    });
}

#[test]
fn a_forked_child_has_its_guard() {
    for guards in crate::stacks::GUARDS {
        messages(guards, || {
            on_small_stacks(|| unsafe {
                let end = own_stack().start;
                let child = libc::fork();
                if child == 0 {
                    libc::_exit(crate::sandbox::is_writable(end - 1).into());
                }
                let mut status = -1;
                assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
            });
        });
    }
}

#[test]
fn an_unknown_kind_of_guard_is_refused_by_name() {
    messages("moats", || {
        let refusal = procs(1).build().unwrap_err().to_string();
        assert!(refusal.contains("GOSCHED_GUARDS is \"moats\""), "{refusal}");
    });
}
