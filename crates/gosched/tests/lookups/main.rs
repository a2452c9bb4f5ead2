//! Name lookups. Each test runs in namespaces of its own, so no question leaves its process.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(clippy::undocumented_unsafe_blocks, reason = "these tests call libc as any C program would")]

mod calls;
mod network;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::{c_char, c_int, c_ulong};
use std::io;
use std::net::ToSocketAddrs;
use std::thread;

use calls::{Outcome, Subject};
use gosched::context::Context;
use gosched::{JoinHandle, go};
use network::{NameServer, PATIENT, in_private_network, on_back_end, replace_file};
use support::{TIME_LIMIT, eventually, ms, threads, threads_named};

const GENERAL_THREADS: usize = 64;

/// The runtime's threads, the harness's, the name server's, and spares that a loaded machine provokes.
const OTHER_THREADS: usize = 24;

/// The first address of a host.
fn resolve(host: &str) -> io::Result<String> {
    Ok((host, 80).to_socket_addrs()?.map(|address| address.ip()).min().unwrap().to_string())
}

fn start_resolving(context: &Context, host: impl Into<String>) -> JoinHandle<io::Result<String>> {
    let context = context.clone();
    let host = host.into();
    go(move || context.interrupt(|| resolve(&host)))
}

fn wait_until_parked(count: usize) {
    let is_parked = |goroutine: &&gosched::debug::Goroutine| goroutine.wait_reason() == Some("name lookup");
    eventually(|| gosched::debug::dump().goroutines().iter().filter(is_parked).count() == count);
}

fn lookup_threads() -> Vec<i32> {
    threads_named("gosched-lookup")
}

#[track_caller]
fn assert_fails_with(result: io::Result<String>, errno: c_int) {
    assert_eq!(result.map_err(|error| error.raw_os_error()), Err(Some(errno)));
}

/// Many calls, right and wrong, each with a description.
fn every_kind_of_call() -> Vec<(String, Outcome)> {
    let mut outcomes = Vec::new();
    let names = [c"plain.test", c"missing.test", c"broken.test", c"localhost", c"ALIAS", c"", c"a..b", c"1.2.3.4 x"];
    let numbers = [c"127.0.0.3", c"127.1", c"::1", c"fe80::1%lo", c"fe80::1%nothing"];
    let hints = [
        [0, libc::AF_UNSPEC, libc::SOCK_STREAM],
        [libc::AI_CANONNAME, libc::AF_INET, 0],
        [libc::AI_V4MAPPED, libc::AF_INET6, libc::SOCK_DGRAM],
        [libc::AI_NUMERICHOST, libc::AF_UNSPEC, 0],
        [0, libc::AF_INET6, 0],
        [-1, 0, 0],
        [0, 999, 0],
    ];
    for host in names.into_iter().chain(numbers).map(Some).chain([None]) {
        for service in [None, Some(c"80"), Some(c"no-such-service")] {
            for hints in hints.map(Some).into_iter().chain([None]) {
                outcomes.push((format!("{host:?} {service:?} {hints:?}"), calls::addresses(host, service, hints)));
            }
        }
    }
    for last_byte in [1, 9, 50] {
        for room in [[64, 64], [64, 0], [0, 64], [4, 64], [64, 1]] {
            for flags in [0, libc::NI_NAMEREQD, libc::NI_NUMERICHOST, libc::NI_NUMERICSERV, -1] {
                outcomes.push((format!("{last_byte} {room:?} {flags}"), calls::names(last_byte, room, flags)));
            }
        }
    }
    let by_name = names.into_iter().chain(numbers).flat_map(|name| {
        [Subject::Name(name), Subject::NameIn(name, libc::AF_INET), Subject::NameIn(name, libc::AF_INET6)]
    });
    for subject in by_name.chain([1, 9, 50].map(Subject::Address)) {
        for (offset, len) in [(0, 2000), (3, 2000), (0, 8), (0, 100)] {
            outcomes.push((format!("{subject:?} {offset} {len}"), calls::host_entry(subject, offset, len)));
        }
    }
    outcomes
}

#[test]
fn every_call_gives_what_it_gives_a_thread() {
    in_private_network(|_| {
        let expected = thread::spawn(every_kind_of_call).join().unwrap();
        let found = |value: &str| expected.iter().flat_map(|(_, outcome)| &outcome.values).any(|v| v.contains(value));
        assert!(found("127, 0, 1, 7") && found("reverse.test") && found("Alias"));
        let (context, _cancel) = Context::background().with_timeout(TIME_LIMIT);
        let interruptible = thread::spawn(move || context.interrupt(every_kind_of_call)).join().unwrap();
        for outcomes in [every_kind_of_call(), interruptible] {
            for (outcome, expected) in outcomes.iter().zip(&expected) {
                assert_eq!(outcome, expected);
            }
        }
    });
}

#[test]
fn a_thousand_equal_lookups_share_one_and_each_gets_its_own_result() {
    in_private_network(|server| {
        let ask = || calls::addresses(Some(c"held.test"), Some(c"80"), Some([libc::AI_CANONNAME, libc::AF_INET, 0]));
        let callers: Vec<_> = (0..1000).map(|_| go(ask)).collect();
        wait_until_parked(1000);
        eventually(|| server.questions("held") > 0);
        assert_eq!(lookup_threads().len(), 1);
        assert!(threads() <= OTHER_THREADS);
        server.release();
        let outcomes: Vec<_> = callers.into_iter().map(|caller| caller.join().unwrap()).collect();
        assert_eq!(server.questions("held"), 1);
        let expected = thread::spawn(ask).join().unwrap();
        assert!(expected.code == 0 && outcomes.iter().all(|outcome| *outcome == expected));
        eventually(|| lookup_threads().is_empty());
    });
}

#[test]
fn a_silent_server_takes_few_threads_and_does_not_hold_up_local_names() {
    in_private_network(|server| {
        let background = Context::background();
        let callers: Vec<_> =
            (0..500).map(|number| start_resolving(&background, format!("held{number}.test"))).collect();
        wait_until_parked(500);
        eventually(|| server.questions("held") == GENERAL_THREADS);
        assert!(threads() <= GENERAL_THREADS + OTHER_THREADS);
        for (host, address) in [("localhost", "127.0.0.1"), ("listed.test", "127.0.0.9"), ("alias", "127.0.0.9")] {
            assert_eq!(resolve(host).unwrap(), address);
        }
        assert_eq!(resolve("127.2").unwrap(), "127.0.0.2");
        assert_eq!(calls::names(9, [64, 0], 0).values[0], "listed.test");
        assert_eq!(server.questions("held"), GENERAL_THREADS);
        server.release();
        for caller in callers {
            assert_eq!(caller.join().unwrap().unwrap(), "127.0.0.7");
        }
        assert_eq!(server.questions("held"), 500);
    });
}

#[test]
fn a_queued_lookup_that_everyone_has_left_is_never_made() {
    in_private_network(|server| {
        let (context, cancel) = Context::background().with_cancel();
        let callers: Vec<_> = (0..500).map(|number| start_resolving(&context, format!("held{number}.test"))).collect();
        wait_until_parked(500);
        eventually(|| server.questions("held") == GENERAL_THREADS);
        cancel.cancel();
        for caller in callers {
            assert_fails_with(caller.join().unwrap(), libc::ECANCELED);
        }
        server.release();
        eventually(|| lookup_threads().is_empty());
        assert_eq!(server.questions("held"), GENERAL_THREADS);
    });
}

fn deadlines_end_every_kind_of_lookup() {
    fn briefly<T>(call: impl FnOnce() -> T) -> T {
        let (context, _cancel) = Context::background().with_timeout(ms(20));
        context.interrupt(call)
    }
    assert_fails_with(briefly(|| resolve("held.test")), libc::ETIMEDOUT);
    let names = briefly(|| calls::names(99, [64, 64], 0));
    assert_eq!((names.code, names.errno_and_h_errno.unwrap()[0]), (libc::EAI_SYSTEM, libc::ETIMEDOUT));
    for subject in [Subject::Name(c"held.test"), Subject::NameIn(c"held.test", libc::AF_INET6), Subject::Address(99)] {
        let entry = briefly(|| calls::host_entry(subject, 0, 2000));
        assert_eq!((entry.code, entry.values), (libc::ETIMEDOUT, vec!["error -1".to_owned()]));
    }
}

#[test]
fn a_deadline_ends_the_lookups_of_goroutines_and_of_threads() {
    for backend in ["goroutines", "threads"] {
        on_back_end(backend, |_| {
            deadlines_end_every_kind_of_lookup();
            let after_a_lookup_of_its_own = || {
                resolve("plain.test").unwrap();
                deadlines_end_every_kind_of_lookup();
            };
            thread::spawn(after_a_lookup_of_its_own).join().unwrap();
        });
    }
}

#[test]
fn a_cancelled_caller_leaves_a_shared_lookup_to_the_others() {
    in_private_network(|server| {
        let (context, cancel) = Context::background().with_cancel();
        let first = start_resolving(&context, "held.test");
        wait_until_parked(1);
        let second = start_resolving(&Context::background(), "held.test");
        wait_until_parked(2);
        let on_a_thread = thread::spawn({
            let context = context.clone();
            move || context.interrupt(|| resolve("held-too.test"))
        });
        eventually(|| server.questions("held") == 2);
        cancel.cancel();
        assert_fails_with(first.join().unwrap(), libc::ECANCELED);
        assert_fails_with(on_a_thread.join().unwrap(), libc::ECANCELED);
        assert_fails_with(context.interrupt(|| resolve("plain.test")), libc::ECANCELED);
        assert_eq!(context.interrupt(|| resolve("127.2")).unwrap(), "127.0.0.2");
        server.release();
        assert_eq!(second.join().unwrap().unwrap(), "127.0.0.7");
        assert_eq!((server.questions("held"), server.questions("plain")), (2, 0));
    });
}

/// Starts a lookup of `lost.test`, and gives it up once `questions` have been asked.
fn abandon_a_lookup(server: &NameServer, questions: usize) {
    let (context, cancel) = Context::background().with_cancel();
    let caller = start_resolving(&context, "lost.test");
    wait_until_parked(1);
    eventually(|| server.questions("lost") == questions);
    cancel.cancel();
    assert_fails_with(caller.join().unwrap(), libc::ECANCELED);
}

#[test]
fn a_caller_does_not_wait_for_a_lookup_that_was_given_up() {
    in_private_network(|server| {
        abandon_a_lookup(server, 1);
        server.release();
        assert_eq!(resolve("lost.test").unwrap(), "127.0.0.7");
        assert_eq!(server.questions("lost"), 2);
    });
}

#[test]
fn callers_that_keep_giving_up_on_one_name_take_two_threads() {
    in_private_network(|server| {
        for attempt in 1..20 {
            abandon_a_lookup(server, attempt.min(2));
        }
        assert_eq!(lookup_threads().len(), 2);
    });
}

#[test]
fn a_late_caller_does_not_share_a_failure_from_before_the_server_came_back() {
    in_private_network(|server| {
        replace_file(c"/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\noptions timeout:2 attempts:1\n");
        let early = start_resolving(&Context::background(), "lost.test.");
        eventually(|| server.questions("lost") == 1);
        gosched::sleep(ms(500));
        server.release();
        assert_eq!(resolve("lost.test.").unwrap(), "127.0.0.7");
        early.join().unwrap().unwrap_err();
    });
}

#[test]
fn a_lookup_stays_in_its_callers_namespaces() {
    in_private_network(|server| {
        let background = Context::background();
        // Every thread is taken, and one of them by an equal lookup.
        let outside: Vec<_> =
            (0..GENERAL_THREADS).map(|n| start_resolving(&background, format!("held{n}.test"))).collect();
        wait_until_parked(GENERAL_THREADS);
        let with_own_files = || {
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
            replace_file(c"/etc/hosts", "127.0.0.44 held0.test\n");
            assert_eq!(resolve("held0.test").unwrap(), "127.0.0.44");
        };
        let with_no_network = || {
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
            resolve("held0.test").unwrap_err();
            resolve("plain.test").unwrap_err();
        };
        for confined in [with_own_files, with_no_network] {
            go(confined).join().unwrap();
            let (context, _cancel) = Context::background().with_timeout(TIME_LIMIT);
            thread::spawn(move || context.interrupt(confined)).join().unwrap();
        }
        server.release();
        for caller in outside {
            assert_eq!(caller.join().unwrap().unwrap(), "127.0.0.7");
        }
        assert_eq!(server.questions("plain"), 0);
    });
}

#[test]
fn a_caller_that_can_start_no_thread_makes_its_own_lookup() {
    in_private_network(|_| {
        let with_no_threads = || {
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0);
            thread::Builder::new().spawn(|| ()).unwrap_err();
            resolve("plain.test")
        };
        assert_eq!(go(with_no_threads).join().unwrap().unwrap(), "127.0.0.7");
    });
}

/// The start of `struct __res_state`, as `<resolv.h>` gives it.
#[repr(C)]
struct Resolver {
    timing: [c_int; 2],
    options: c_ulong,
    count: c_int,
    servers: [libc::sockaddr_in; 3],
    id: u16,
    search: [*const c_char; 7],
}

unsafe extern "C" {
    fn __res_state() -> *mut Resolver;
}

#[test]
fn a_lookup_uses_its_callers_resolver_settings() {
    in_private_network(|_| {
        let other = NameServer::start("127.0.0.1:0", 8);
        let port = other.port();
        let with_own_settings = move || {
            assert_eq!(unsafe { libc::res_init() }, 0);
            let resolver = unsafe { &mut *__res_state() };
            resolver.servers[0].sin_port = port.to_be();
            resolver.search[..2].copy_from_slice(&[c"own.test".as_ptr(), std::ptr::null()]);
            resolve("held")
        };
        let own: Vec<_> = (0..GENERAL_THREADS).map(|_| go(with_own_settings)).collect();
        wait_until_parked(GENERAL_THREADS);
        assert_eq!(resolve("plain.test").unwrap(), "127.0.0.7");
        other.release();
        for caller in own {
            assert_eq!(caller.join().unwrap().unwrap(), "127.0.0.8");
        }
        assert_eq!(other.questions("held.own.test"), 1);
    });
}

#[test]
fn a_lookup_thread_forgets_the_settings_that_it_borrowed() {
    in_private_network(|_| {
        let other = NameServer::start("127.0.0.1:0", 8);
        let port = other.port();
        let with_own_server = |number| {
            go(move || {
                assert_eq!(unsafe { libc::res_init() }, 0);
                unsafe { (*__res_state()).servers[0].sin_port = port.to_be() };
                resolve(&format!("held{number}.test"))
            })
        };
        let own: Vec<_> = (0..GENERAL_THREADS).map(with_own_server).collect();
        wait_until_parked(GENERAL_THREADS);
        let queued = start_resolving(&Context::background(), "plain.test");
        wait_until_parked(GENERAL_THREADS + 1);
        other.release();
        assert_eq!(queued.join().unwrap().unwrap(), "127.0.0.7");
        for caller in own {
            assert_eq!(caller.join().unwrap().unwrap(), "127.0.0.8");
        }
    });
}

#[test]
fn a_caller_that_has_used_the_resolver_follows_a_new_resolv_conf() {
    in_private_network(|_| {
        NameServer::start("127.0.0.2:53", 8);
        assert_eq!(unsafe { libc::res_init() }, 0);
        assert_eq!(resolve("plain.test").unwrap(), "127.0.0.7");
        replace_file(c"/etc/resolv.conf", &format!("# Changed.\n{}", PATIENT.replace("127.0.0.1", "127.0.0.2")));
        assert_eq!(resolve("plain.test").unwrap(), "127.0.0.8");
    });
}

#[test]
fn a_forked_child_does_not_wait_for_its_parents_lookup() {
    in_private_network(|server| {
        let parents = start_resolving(&Context::background(), "held.test");
        eventually(|| server.questions("held") == 1);
        let child = unsafe { libc::fork() };
        if child == 0 {
            let (context, _cancel) = Context::background().with_timeout(TIME_LIMIT / 2);
            let is_right = context.interrupt(|| resolve("held.test")).is_ok_and(|address| address == "127.0.0.7");
            unsafe { libc::_exit(if is_right { 0 } else { 1 }) };
        }
        eventually(|| server.questions("held") == 2);
        assert_eq!(server.sockets(), 2, "the child asks on its parent's socket");
        server.release();
        let mut status = -1;
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        assert_eq!(parents.join().unwrap().unwrap(), "127.0.0.7");
    });
}

#[test]
fn a_lookup_thread_takes_none_of_the_programs_signals() {
    in_private_network(|server| {
        let _caller = start_resolving(&Context::background(), "held.test");
        eventually(|| server.questions("held") == 1);
        let status = std::fs::read_to_string(format!("/proc/self/task/{}/status", lookup_threads()[0])).unwrap();
        let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
        let blocked = u64::from_str_radix(blocked.trim(), 16).unwrap();
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGCHLD, libc::SIGUSR1, libc::SIGRTMAX()] {
            assert_ne!(blocked & 1 << (signal - 1), 0, "signal {signal}");
        }
    });
}
