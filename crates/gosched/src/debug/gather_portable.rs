//! Stands for `gather.rs` in a build that has only the thread back end, where stacks cannot be walked.

#![forbid(unsafe_code)]

use super::Frame;
use super::facts::{Facts, Found};
use crate::sched::os_thread::dedicated;
use crate::sys::heap;
use crate::sys::thread::Tid;

/// Every goroutine in the process, or `only` those of one runtime, by id.
pub(super) fn gather(_with_stacks: bool, only: Option<u32>) -> impl Iterator<Item = Found> {
    let mut found = heap::vec();
    dedicated::for_each(|seen| {
        // Our numbers for threads would mean nothing to other tools.
        let facts = Facts { tid: None, ..Facts::of(&seen) };
        found.push(Found { facts, name: seen.task.name().map(String::from), stack: None });
    });
    found.sort_unstable_by_key(|found| found.facts.id);
    found.into_iter().filter(move |found| only.is_none_or(|only| only == found.facts.runtime))
}

pub(super) struct Stacks;

impl Stacks {
    pub(super) fn take() -> Stacks {
        Stacks
    }

    pub(super) fn of(&mut self, _goroutine: Option<u64>, _thread: Option<Tid>) -> Vec<Frame> {
        Vec::new()
    }

    pub(super) fn can_unwind(&mut self, _goroutine: Option<u64>, _thread: Option<Tid>) -> bool {
        true
    }
}
