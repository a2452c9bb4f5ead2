//! A hierarchical timer wheel: setting and cancelling take constant time.
//!
//! Time is counted in ticks of about 4 µs. Level *n* has 64 buckets, each 64^*n* ticks wide. A timer goes into the
//! lowest level that tells its tick from the present, and moves down when its bucket comes due. Entries live in one
//! array, so moving them touches no goroutine's memory.

#![forbid(unsafe_code)]

use crate::sys::clock::Time;
use crate::sys::heap;

const TICK_BITS: u32 = 12;
const LEVEL_BITS: u32 = 6;
const BUCKETS_PER_LEVEL: usize = 1 << LEVEL_BITS;
const LEVELS: usize = (u64::BITS - TICK_BITS).div_ceil(LEVEL_BITS) as usize;
const NONE: u32 = u32::MAX;
const KEPT_ENTRIES: usize = 4096;

/// Names a timer. Once it has fired, the same key may name another.
#[derive(Clone, Copy)]
pub(in crate::sched) struct Key(u32);

#[derive(Clone, Copy)]
struct Entry<T> {
    tick: u64,
    value: Option<T>,
    next: u32,
    previous: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    first: u32,
    /// No timer in the bucket is earlier. Keeping it saves waking up just to move timers down.
    earliest: u64,
}

pub(super) struct Wheel<T> {
    entries: heap::Vec<Entry<T>>,
    free: u32,
    /// No timer is earlier, and every timer is in the bucket that this tick implies.
    present: u64,
    occupied: [u64; LEVELS],
    buckets: [Bucket; LEVELS * BUCKETS_PER_LEVEL],
}

impl<T: Copy> Wheel<T> {
    pub(super) fn new() -> Self {
        let buckets = [Bucket { first: NONE, earliest: u64::MAX }; _];
        Wheel { entries: heap::vec(), free: NONE, present: 0, occupied: [0; LEVELS], buckets }
    }

    /// Sets a timer, and says when it will be due, which is never before `deadline`.
    #[inline]
    pub(super) fn insert(&mut self, deadline: Time, value: T) -> (Key, Time) {
        let tick = deadline.0.div_ceil(1 << TICK_BITS).min(u64::MAX >> TICK_BITS).max(self.present);
        let entry = Entry { tick, value: Some(value), next: NONE, previous: NONE };
        let mut index = self.free;
        match self.entries.get_mut(index as usize) {
            Some(free) => self.free = std::mem::replace(free, entry).next,
            None => {
                index = self.entries.len() as u32;
                self.entries.push(entry);
            }
        }
        self.link(index);
        (Key(index), Time(tick << TICK_BITS))
    }

    /// Cancels the timer that `key` names, if it has not fired and `is_ours` recognises it.
    #[inline]
    pub(super) fn cancel(&mut self, key: Key, is_ours: impl FnOnce(T) -> bool) {
        if self.entries.get(key.0 as usize).and_then(|entry| entry.value).is_some_and(is_ours) {
            self.remove(key.0);
        }
    }

    /// No timer is due before this. After a cancellation, none may be due then either.
    #[inline]
    pub(super) fn next_due(&self) -> Time {
        self.first_bucket().map_or(Time::NEVER, |bucket| Time(self.buckets[bucket].earliest << TICK_BITS))
    }

    /// Takes out one timer that is due at `now`, earliest tick first.
    #[inline]
    pub(super) fn pop_due(&mut self, now: Time) -> Option<T> {
        loop {
            let bucket = self.first_bucket()?;
            let Bucket { mut first, earliest } = self.buckets[bucket];
            if earliest > now.0 >> TICK_BITS {
                return None;
            }
            self.present = earliest;
            if bucket < BUCKETS_PER_LEVEL {
                return self.remove(first);
            }
            self.clear(bucket);
            while first != NONE {
                let next = self.entries[first as usize].next;
                self.link(first);
                first = next;
            }
        }
    }

    /// Gives back the memory of a burst that has drained.
    pub(super) fn trim(&mut self) {
        if self.entries.len() > KEPT_ENTRIES && self.first_bucket().is_none() {
            (self.entries, self.free) = (heap::vec(), NONE);
        }
    }

    #[inline]
    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|&buckets| buckets != 0)?;
        Some(level * BUCKETS_PER_LEVEL + self.occupied[level].trailing_zeros() as usize)
    }

    #[inline]
    fn bucket_of(&self, tick: u64) -> usize {
        let level = (tick ^ self.present | 1).ilog2() / LEVEL_BITS;
        level as usize * BUCKETS_PER_LEVEL + (tick >> (level * LEVEL_BITS)) as usize % BUCKETS_PER_LEVEL
    }

    #[inline]
    fn link(&mut self, index: u32) {
        let tick = self.entries[index as usize].tick;
        let number = self.bucket_of(tick);
        let bucket = &mut self.buckets[number];
        let next = std::mem::replace(&mut bucket.first, index);
        bucket.earliest = bucket.earliest.min(tick);
        self.occupied[number / BUCKETS_PER_LEVEL] |= 1 << (number % BUCKETS_PER_LEVEL);
        let entry = &mut self.entries[index as usize];
        (entry.next, entry.previous) = (next, NONE);
        if let Some(next) = self.entries.get_mut(next as usize) {
            next.previous = index;
        }
    }

    #[inline]
    fn remove(&mut self, index: u32) -> Option<T> {
        let Entry { tick, value, next, previous } = self.entries[index as usize];
        if let Some(next) = self.entries.get_mut(next as usize) {
            next.previous = previous;
        }
        match self.entries.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None if next == NONE => self.clear(self.bucket_of(tick)),
            None => self.buckets[self.bucket_of(tick)].first = next,
        }
        self.entries[index as usize] = Entry { tick, value: None, next: self.free, previous: NONE };
        self.free = index;
        value
    }

    #[inline]
    fn clear(&mut self, bucket: usize) {
        self.buckets[bucket] = Bucket { first: NONE, earliest: u64::MAX };
        self.occupied[bucket / BUCKETS_PER_LEVEL] &= !(1 << (bucket % BUCKETS_PER_LEVEL));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_in_order_never_early_and_within_a_tick() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut wheel = Wheel::new();
            let mut pending = Vec::new();
            let mut now = random.u64(..1 << 50);
            for name in 0..2000 {
                let span = 1 << random.u32(..40);
                match random.u8(..4) {
                    0 if !pending.is_empty() => {
                        let (_, name, key) = pending.swap_remove(random.usize(..pending.len()));
                        wheel.cancel(key, |found| found == name);
                    }
                    1 => now += random.u64(..span),
                    _ => {
                        let deadline = now + random.u64(..span);
                        pending.push((deadline, name, wheel.insert(Time(deadline), name).0));
                    }
                }
                let mut last_tick = 0;
                while let Some(fired) = wheel.pop_due(Time(now)) {
                    let index = pending.iter().position(|timer| timer.1 == fired).expect("a pending timer");
                    let (deadline, ..) = pending.swap_remove(index);
                    let tick = deadline.div_ceil(1 << TICK_BITS);
                    assert!(deadline <= now && tick >= last_tick, "seed {seed}");
                    last_tick = tick;
                }
                let due = wheel.next_due().0;
                assert!(due > now && pending.iter().all(|timer| due < timer.0 + (1 << TICK_BITS)), "seed {seed}");
            }
        }
    }

    #[test]
    fn the_latest_deadline_fits() {
        let mut wheel = Wheel::new();
        wheel.insert(Time(u64::MAX - 1), ());
        assert!(wheel.pop_due(Time(1 << 62)).is_none());
    }
}
