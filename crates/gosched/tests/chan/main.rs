//! Channels and select.

mod basics;
mod drop_in;
mod entry;
mod futures;
mod memory;
mod model;
#[cfg(panic = "unwind")]
mod panics;
mod pipelines;
mod races;
mod selects;
#[path = "../support/mod.rs"]
mod support;
mod timers;
mod two_steps;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gosched::chan::{self, Receiver, Select, Sender};
use gosched::{go, sleep, yield_now};

/// A wait that is expected to run out.
const SHORT: Duration = Duration::from_millis(5);
/// A wait that is not.
const LONG: Duration = Duration::from_secs(600);
/// Rendezvous, tight, roomy and unbounded.
const CAPACITIES: [Option<usize>; 4] = [Some(0), Some(1), Some(7), None];

/// Runs `test` as a goroutine on one P and on several, and on the thread back end. It must be the whole of its test.
fn everywhere(test: fn()) {
    if !support::is_child() {
        support::run(support::procs(1), test);
    }
    support::on_both_back_ends(support::procs(4), test);
}

fn channel<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    capacity.map_or_else(chan::unbounded, chan::bounded)
}

/// Returns once a receiver waits on this rendezvous channel.
fn until_receiver_waits<T>(tx: &Sender<T>) {
    let mut select = Select::new();
    select.send(tx);
    select.ready();
}

/// Returns once a sender waits on this rendezvous channel.
fn until_sender_waits<T>(rx: &Receiver<T>) {
    let mut select = Select::new();
    select.recv(rx);
    select.ready();
}

/// Counts how many of its tokens have been dropped.
#[derive(Clone, Default)]
struct Drops(Arc<AtomicUsize>);

struct Token(Drops);

impl Drops {
    fn token(&self) -> Token {
        Token(self.clone())
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}
