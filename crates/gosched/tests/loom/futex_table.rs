//! A shard of the futex table: a waiter sees the change to its word or is woken, even by a signal handler.

use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::Mutex;

use crate::claim::Latch;
use crate::duty::Duty;
use crate::env::{AtomicPtr, AtomicU32, AtomicUsize, Time};
use crate::guarded::{Guarded, beside};
use crate::model;
use crate::notices::{Unfinished, Wake, WordCount};

const ADDRESS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sleeper {
    Absent,
    Queued,
    Chosen,
    Woken,
}

/// A shard with one word and at most one waiter, and the monitor's side of a deferred wake-up.
struct Shard {
    word: AtomicU32,
    sleeper: Mutex<Sleeper>,
    words: WordCount,
    unfinished: Unfinished,
    duty: Duty<()>,
    alarm: Latch,
}

impl Shard {
    fn new() -> Shard {
        Shard {
            word: AtomicU32::new(0),
            sleeper: Mutex::new(Sleeper::Absent),
            words: WordCount(AtomicUsize::new(0)),
            unfinished: Unfinished(AtomicUsize::new(0)),
            duty: Duty(AtomicPtr::new(null_mut())),
            alarm: Latch::new(),
        }
    }

    fn wait(&self) {
        let mut sleeper = self.sleeper.lock().unwrap();
        self.words.set(1);
        if self.words.may_sleep(&self.word, 0) {
            *sleeper = Sleeper::Queued;
        } else {
            self.words.set(0);
        }
    }

    fn take_out(&self, sleeper: &mut Sleeper, becomes: Sleeper) -> bool {
        let is_queued = *sleeper == Sleeper::Queued;
        if is_queued {
            *sleeper = becomes;
            self.words.set(0);
        }
        is_queued
    }

    fn change_and_wake(&self) {
        self.word.store(1, Relaxed);
        if self.words.may_have_waiters() {
            self.take_out(&mut self.sleeper.lock().unwrap(), Sleeper::Woken);
        }
    }

    /// Says whether it left anything to the monitor.
    fn change_and_wake_in_handler(&self, gets_lock: bool) -> bool {
        self.word.store(1, Relaxed);
        if !self.words.may_have_waiters() {
            return false;
        }
        if !gets_lock {
            self.defer(Wake::Word(ADDRESS));
            return true;
        }
        let has_chosen = self.take_out(&mut self.sleeper.lock().unwrap(), Sleeper::Chosen);
        if has_chosen {
            self.defer(Wake::Chosen);
        }
        has_chosen
    }

    fn defer(&self, work: Wake) {
        self.unfinished.add(work);
        self.duty.post(NonNull::dangling());
        // SAFETY: our reference keeps the latch alive.
        unsafe { Latch::set(&self.alarm) };
    }

    /// One round of the monitor.
    fn look_for_work(&self) -> Option<Wake> {
        self.alarm.reset();
        self.duty.take()?;
        self.unfinished.take()
    }

    fn finish(&self, work: Option<Wake>) {
        let Some(work) = work else { return };
        let mut sleeper = self.sleeper.lock().unwrap();
        if *sleeper == Sleeper::Chosen {
            *sleeper = Sleeper::Woken;
        }
        if work != Wake::Chosen {
            self.take_out(&mut sleeper, Sleeper::Woken);
        }
    }

    #[track_caller]
    fn assert_nobody_sleeps(&self) {
        let sleeper = *self.sleeper.lock().unwrap();
        assert!(matches!(sleeper, Sleeper::Absent | Sleeper::Woken), "the waiter is left {sleeper:?}");
        assert!(!self.words.seems_to_have_waiters());
    }
}

#[test]
fn a_waker_races_a_waiter() {
    model(|| {
        let shard = Arc::new(Shard::new());
        let waker = beside(&shard, Shard::change_and_wake);
        shard.wait();
        waker.join().unwrap();
        shard.assert_nobody_sleeps();
    });
}

#[test]
fn a_signal_handler_races_a_waiter_and_the_monitor() {
    for gets_lock in [false, true] {
        model(move || {
            let shard = Arc::new(Shard::new());
            let handler = beside(&shard, move |shard| shard.change_and_wake_in_handler(gets_lock));
            let monitor = beside(&shard, |shard| shard.finish(shard.look_for_work()));
            shard.wait();
            handler.join().unwrap();
            monitor.join().unwrap();
            if shard.alarm.is_set() {
                shard.finish(shard.look_for_work());
            }
            shard.assert_nobody_sleeps();
        });
    }
}

#[test]
fn the_monitor_hears_of_two_words_and_does_not_sleep_on_either() {
    model(|| {
        let shard = Arc::new(Shard::new());
        let words = [ADDRESS, 2 * ADDRESS].map(Wake::Word);
        let handler = beside(&shard, move |shard| words.map(|word| shard.defer(word)));
        let mut owed = Vec::from(words);
        loop {
            let work = shard.look_for_work();
            owed.retain(|&word| work != Some(word) && work != Some(Wake::Shard));
            if owed.is_empty() {
                break;
            }
            shard.alarm.wait(Time::NEVER);
        }
        handler.join().unwrap();
    });
}

/// The monitor may have come for another shard's sake, so the duty orders nothing here.
#[test]
fn whoever_finishes_a_wake_sees_what_the_waker_wrote() {
    model(|| {
        let unfinished = Guarded::new(Unfinished(AtomicUsize::new(0)));
        let monitor = beside(&unfinished, |unfinished| {
            if unfinished.take().is_some() {
                unfinished.read();
            }
        });
        unfinished.write();
        unfinished.add(Wake::Word(ADDRESS));
        monitor.join().unwrap();
    });
}
