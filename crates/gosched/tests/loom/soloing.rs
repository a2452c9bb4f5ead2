//! The solo: however solos begin and end, a lock has one holder at a time, who sees what the last one wrote.

use std::ptr::null_mut;

use loom::sync::Mutex;
use loom::sync::atomic::AtomicPtr;
use loom::thread;

use crate::guarded::{Guarded, beside};
use crate::model;
use crate::solo::{Flag, Solo};

struct Stage {
    solo: Solo,
    turns: Mutex<()>,
    seat: Flag,
    lock: Flag,
}

fn stage() -> std::sync::Arc<Guarded<Stage>> {
    let solo = Solo(AtomicPtr::new(null_mut()));
    Guarded::new(Stage { solo, turns: Mutex::new(()), seat: Flag::default(), lock: Flag::default() })
}

fn begin(stage: &Stage) {
    let _turn = stage.turns.lock().unwrap();
    // SAFETY: it is our turn, and the seat lasts as long as the solo.
    unsafe { stage.solo.begin(&stage.seat) };
}

fn end(stage: &Stage) {
    let _turn = stage.turns.lock().unwrap();
    // SAFETY: it is our turn.
    unsafe { stage.solo.end(thread::yield_now) };
}

/// Writes under the lock if that is free. These do not wait, so as to keep the models small.
fn write_as_anybody(stage: &Guarded<Stage>) {
    if stage.lock.try_raise() {
        if stage.solo.excludes() {
            end(stage);
        }
        stage.write();
        stage.lock.lower();
    }
}

fn write_as_soloist(stage: &Guarded<Stage>) {
    if stage.solo.try_enter(&stage.seat, &stage.lock) {
        stage.write();
        stage.seat.lower();
    }
}

#[test]
fn a_solo_begins_while_another_takes_the_lock() {
    model(|| {
        let stage = stage();
        let other = beside(&stage, write_as_anybody);
        begin(&stage);
        write_as_soloist(&stage);
        other.join().unwrap();
    });
}

#[test]
fn a_solo_is_ended_while_the_soloist_takes_the_lock() {
    model(|| {
        let stage = stage();
        begin(&stage);
        let soloist = beside(&stage, write_as_soloist);
        write_as_anybody(&stage);
        soloist.join().unwrap();
    });
}

#[test]
fn one_who_finds_a_solo_over_sees_what_the_soloist_wrote() {
    model(|| {
        let stage = stage();
        begin(&stage);
        assert!(stage.solo.try_enter(&stage.seat, &stage.lock));
        let soloist = beside(&stage, |stage| {
            stage.write();
            stage.seat.lower();
        });
        let other = beside(&stage, |stage| {
            if !stage.solo.excludes() {
                stage.write();
            }
        });
        end(&stage);
        soloist.join().unwrap();
        other.join().unwrap();
    });
}

#[test]
fn with_no_solo_it_is_a_plain_lock() {
    model(|| {
        let stage = stage();
        let other = beside(&stage, write_as_anybody);
        write_as_anybody(&stage);
        other.join().unwrap();
    });
}

#[test]
fn a_soloist_takes_one_lock_at_a_time() {
    model(|| {
        let stage = stage();
        begin(&stage);
        assert!(stage.solo.try_enter(&stage.seat, &stage.lock));
        assert!(!stage.solo.try_enter(&stage.seat, &Flag::default()));
        assert!(stage.seat.is_raised());
    });
}
