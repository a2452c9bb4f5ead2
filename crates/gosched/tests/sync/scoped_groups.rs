//! Groups that borrow and collect.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use gosched::context::Context;
use gosched::sync::Group;

use crate::patience::everywhere;
use crate::support::ms;

#[test]
fn values_come_in_the_order_of_starting_and_the_limit_holds() {
    everywhere(|| {
        let words = Vec::from_iter((0..12).map(|n| n.to_string()));
        let running = AtomicUsize::new(0);
        let borrowed = Group::<io::Error>::scope(&Context::background(), |group| {
            let group = group.limit(3);
            for (index, word) in words.iter().enumerate() {
                let running = &running;
                group.go(move || {
                    assert!(running.fetch_add(1, SeqCst) < 3);
                    gosched::sleep(ms(3 - index as u64 % 3));
                    running.fetch_sub(1, SeqCst);
                    Ok(word.as_str())
                });
            }
        });
        assert_eq!(borrowed.unwrap(), words);
    });
}

#[test]
fn the_first_error_is_the_result_and_the_cause_even_from_a_nested_goroutine() {
    everywhere(|| {
        let mut seen = String::new();
        let result = Group::scope(&Context::background(), |group| {
            let ctx = group.context();
            let seen = &mut seen;
            group.go(move || {
                ctx.done().recv().unwrap_err();
                *seen = ctx.cause().unwrap().to_string();
                Err(io::Error::other("too late"))
            });
            let nested = group.clone();
            group.go(move || {
                nested.go(|| Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full")));
                Ok(())
            });
        });
        assert_eq!((result.unwrap_err().kind(), seen.as_str()), (io::ErrorKind::StorageFull, "the disk is full"));
    });
}

#[test]
#[cfg(panic = "unwind")]
fn a_panic_in_a_member_or_in_the_body_cancels_the_rest_and_is_passed_on() {
    everywhere(|| {
        for is_in_body in [false, true] {
            let run = || {
                Group::<io::Error>::scope(&Context::background(), |group| {
                    let ctx = group.context();
                    group.go(move || Ok(ctx.done().recv().is_err()));
                    if is_in_body {
                        std::panic::panic_any(7);
                    }
                    group.go(|| std::panic::panic_any(7));
                })
            };
            assert_eq!(std::panic::catch_unwind(run).unwrap_err().downcast_ref(), Some(&7));
        }
    });
}
