//! Long waits by cause, and what they are on.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Barrier, Mutex, RwLock};

use gosched::debug::{self, Cause, Stuck};
use gosched::{GoroutineId, chan, go, sleep};

use crate::named;
use crate::support::{TIME_LIMIT, block_thread, eventually, isolated, ms, procs};

/// The report, once `count` goroutines are in it.
fn once_stuck(count: usize) -> Stuck {
    let mut stuck = debug::stuck(ms(150));
    eventually(|| {
        sleep(ms(50));
        stuck = debug::stuck(ms(150));
        stuck.groups().iter().map(|group| group.goroutines().len()).sum::<usize>() == count
    });
    stuck
}

fn cycles(stuck: &Stuck) -> Vec<Vec<GoroutineId>> {
    let mut cycles = Vec::from_iter(stuck.cycles().iter().map(|cycle| Vec::from_iter(cycle.iter().map(|g| g.id()))));
    cycles.iter_mut().for_each(|cycle| cycle.sort());
    cycles.sort();
    cycles
}

fn sizes(stuck: &Stuck) -> Vec<(Cause, usize)> {
    stuck.groups().iter().map(|group| (group.cause(), group.goroutines().len())).collect()
}

#[inline(never)]
fn transfer(from: &Mutex<u32>, to: &Mutex<u32>, between: impl FnOnce()) {
    let mut from = from.lock().unwrap();
    between();
    *to.lock().unwrap() += std::mem::take(&mut *from);
}

#[test]
fn a_lock_order_deadlock_on_stds_mutexes_reads_as_a_cycle_among_those_who_pile_up_behind_it() {
    isolated(procs(2), || {
        let accounts = [0, 1, 2].map(|_| Arc::new(Mutex::new(1)));
        let all_hold = Arc::new(Barrier::new(4));
        let start = |index: usize, barrier: Option<Arc<Barrier>>| {
            let from = accounts[index % 3].clone();
            let to = accounts[(index + 1) % 3].clone();
            named("teller", move || transfer(&from, &to, || _ = barrier.map(|barrier| barrier.wait()))).id()
        };
        let deadlocked = Vec::from_iter((0..3).map(|index| start(index, Some(all_hold.clone()))));
        all_hold.wait();
        (0..7).for_each(|index| _ = start(index, None));
        let stuck = once_stuck(10);
        let mut expected = deadlocked.clone();
        expected.sort();
        assert_eq!(cycles(&stuck), [expected], "{stuck}");
        assert_eq!(sizes(&stuck), [(Cause::Cycle, 3), (Cause::Lock, 7)], "{stuck}");
        let lock = Arc::as_ptr(&accounts[1]);
        let line = format!("waiting on the lock at {lock:p}, probably held by goroutine {}", deadlocked[1]);
        assert!(debug::dump().get(deadlocked[0]).unwrap().to_string().contains(&line), "{stuck}");
        assert!(stuck.to_string().contains("a cycle of 3 goroutines") && stuck.to_string().lines().count() < 70);
    });
}

#[test]
#[cfg(any(target_arch = "x86_64", debug_assertions))]
fn a_deadlock_on_a_static_mutex_and_rwlock_reads_as_a_cycle() {
    static LOG: Mutex<u32> = Mutex::new(0);
    static TABLE: RwLock<u32> = RwLock::new(0);
    static BOTH_HOLD: Barrier = Barrier::new(2);
    isolated(procs(1), || {
        let writer = go(|| {
            let log = LOG.lock().unwrap();
            BOTH_HOLD.wait();
            *TABLE.write().unwrap() += *log;
        });
        let reader = go(|| {
            let table = TABLE.read().unwrap();
            BOTH_HOLD.wait();
            *LOG.lock().unwrap() += *table;
        });
        let stuck = once_stuck(2);
        assert_eq!(cycles(&stuck), [[writer.id(), reader.id()]], "{stuck}");
        assert_eq!(debug::dump().get(writer.id()).unwrap().lock_address(), Some((&raw const TABLE).addr()));
    });
}

#[test]
fn a_slow_holder_is_named_whether_it_parks_or_blocks_and_is_no_cycle() {
    isolated(procs(2), || {
        let holders = [sleep, block_thread].map(|nap: fn(_)| {
            let lock = Arc::new(Mutex::new(0));
            let held = lock.clone();
            let holder = go(move || {
                let guard = held.lock().unwrap();
                // The registers of a thread that is asleep in the kernel cannot be read, so the guard must be in memory.
                std::hint::black_box(&guard);
                nap(TIME_LIMIT);
            });
            eventually(|| lock.try_lock().is_err());
            let waiter = go(move || drop(lock.lock()));
            (waiter.id(), holder.id())
        });
        let stuck = once_stuck(2);
        assert!(stuck.cycles().is_empty() && stuck.to_string().contains("probably waiting for:"), "{stuck}");
        let dump = debug::dump();
        for (waiter, holder) in holders {
            assert_eq!(dump.get(waiter).unwrap().probable_holder(), Some(holder), "{dump}");
        }
    });
}

#[test]
fn thousands_of_leaks_and_silent_sockets_make_a_few_entries_that_name_their_peers() {
    isolated(procs(2), || {
        let mut senders = Vec::new();
        for _ in 0..1000 {
            let (tx, rx) = chan::unbounded();
            senders.push(go(move || (tx.send(()), tx).1).join().unwrap());
            go(move || rx.iter().count());
        }
        go(|| chan::never::<()>().recv_timeout(TIME_LIMIT));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = TcpStream::connect(address).unwrap();
        let (mut served, _) = listener.accept().unwrap();
        let fd = served.as_raw_fd();
        let reader = go(move || served.read(&mut [0]));
        go(move || listener.accept());

        let stuck = once_stuck(1002);
        assert_eq!(sizes(&stuck), [(Cause::Leak, 1000), (Cause::Descriptor, 1), (Cause::Descriptor, 1)], "{stuck}");
        let peer = client.local_addr().unwrap();
        let seen = debug::dump().get(reader.id()).unwrap().clone();
        assert_eq!((seen.descriptor(), seen.peer()), (Some(fd), Some(peer)));
        let text = stuck.to_string();
        assert!(text.contains(&format!("descriptor {fd}, peer {peer}")), "{text}");
        assert!(text.contains(&format!("bound to {address}")) && text.lines().count() < 50, "{text}");
    });
}

#[test]
fn a_future_shows_its_socket_and_is_not_stuck_while_it_has_a_timer() {
    isolated(procs(2), || {
        let _timer = gosched::after_func(TIME_LIMIT, || ());
        let after_its_sleep = gosched::go_async(async {
            gosched::Sleep::new(ms(1)).await;
            std::future::pending::<()>().await;
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _readable = gosched::io::readable(&client);

        let stuck = once_stuck(2);
        assert_eq!(sizes(&stuck), [(Cause::Unknown, 1), (Cause::Descriptor, 1)], "{stuck}");
        assert_eq!(stuck.groups()[0].goroutines()[0].id(), after_its_sleep.id());
        let waiter = &stuck.groups()[1].goroutines()[0];
        assert_eq!((waiter.descriptor(), waiter.peer()), (Some(client.as_raw_fd()), client.peer_addr().ok()));
    });
}
