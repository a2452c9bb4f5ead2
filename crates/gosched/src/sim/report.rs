//! Saying why a run failed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::debug::Dump;
use crate::debug::subject::End;
use crate::fd::sim::kernel::Kernel;
use crate::fd::sim::net::Address;
use crate::sched::Runtime;
use crate::sched::sim::{Escape, Failure, Outcome};

pub(super) fn explain(failure: Failure, outcome: &Outcome, runtime: &Runtime, kernel: &mut Kernel) -> String {
    let Outcome { culprit, steps, elapsed, .. } = *outcome;
    let cause = match failure {
        Failure::Deadlock => {
            "deadlock: every goroutine is waiting, and no timer is set. A simulation does not wait for \
                              anything outside it"
                .into()
        }
        Failure::Leak => "leak: the closure has returned, and goroutines are still waiting. The clock stops when it \
                          returns, so join or cancel those that sleep"
            .into(),
        Failure::OutOfSteps => {
            "it does not end. Either a loop polls without blocking, which keeps the clock still, or \
                                timers keep goroutines busy while the closure waits for ever. If the test is only \
                                long, raise `sim::Builder::max_steps`"
                .into()
        }
        Failure::Spinning(limit) => format!(
            "goroutine {culprit} has computed for {limit:?} and never yields. No other goroutine runs meanwhile, and \
             the clock stands still. If it is only slow, raise `sim::Builder::patience`"
        ),
        Failure::Blocked(limit) => format!(
            "goroutine {culprit} has blocked its thread for {limit:?}, in real I/O or another system call that a \
             simulation cannot see. If it is only slow, raise `sim::Builder::patience`"
        ),
        Failure::WokenFromOutside => format!(
            "goroutine {culprit} was woken from outside the simulation, at a moment that no seed controls. It shares a \
             channel or a lock with another thread or test"
        ),
        Failure::NoSlot => format!("there is no memory or address space for the stack of goroutine {culprit}"),
        Failure::UsedFromOutside => {
            "a channel that it made was used outside it, at a moment that no seed controls".into()
        }
        Failure::Escaped(Escape::OtherRuntime) => {
            format!(
                "goroutine {culprit} started a goroutine on another runtime, which no seed controls. Use `gosched::go`"
            )
        }
        Failure::Escaped(Escape::Thread) => {
            format!(
                "goroutine {culprit} tried to start an OS thread, or a C library did, which no seed controls. Only a thread \
                 that `std::thread` starts outside `with_os_threads` is simulated"
            )
        }
        Failure::Escaped(Escape::Io(function)) => format!(
            "goroutine {culprit} tried real I/O (`{function}`), which no seed controls. Only sockets, pipes and eventfds \
             that are made inside the run, and through libc, are simulated. Put a fake in place of a device or a process"
        ),
        Failure::Escaped(Escape::NotSimulated(what)) => {
            format!("goroutine {culprit} tried to use {what}, which a simulation does not have")
        }
        Failure::Escaped(Escape::ParkingLot(problem)) => format!(
            "goroutine {culprit} waited in what seems to be parking_lot. A seed replays that only if parking_lot's \
             functions can be found, but {problem}"
        ),
    };
    let mut dump = Dump::take(true, Some(runtime.id()));
    dump.describe_descriptors(|fd| kernel.addresses(fd).map(describe));
    format!("{cause}.\n\nAt step {steps}, after {elapsed:?} of virtual time, it had {dump}")
}

fn describe([own, peer]: [Option<Address>; 2]) -> End {
    let path_of = |address: Address| match address {
        Address::Unix(path) if path.first().is_some_and(|&first| first != 0) => Some(OsStr::from_bytes(&path).into()),
        _ => None,
    };
    match (own, peer) {
        (_, Some(Address::Ip(peer))) => End::Peer(peer),
        (Some(Address::Ip(own)), _) => End::Bound(own),
        (Some(own), peer) => End::Unix(peer.into_iter().chain([own]).find_map(path_of)),
        (None, _) => End::NoSocket,
    }
}
