//! The process's unfinished lookups, and the threads that make them.
//!
//! Each sandbox has threads of its own. A caller starts one, which so inherits the caller's sandbox, and it exits when
//! its queue is empty.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::pending::Lookup;
use super::{Request, resolver};
use crate::sched::os_thread::helpers;
use crate::sys::clock::Time;

/// Which of a sandbox's threads a lookup may use.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    General,
    /// Kept for hosts that need no name server, since a silent one can hold every general thread for many seconds.
    Reserved,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueueId {
    sandbox: u64,
    kind: Kind,
}

impl QueueId {
    fn most_threads(self) -> usize {
        match self.kind {
            Kind::General => 64,
            Kind::Reserved => 4,
        }
    }
}

/// The lookups that wait for one set of threads. It exists for as long as it has a thread.
#[derive(Default)]
struct Queue {
    threads: usize,
    /// By serial number, so oldest first.
    waiting: BTreeMap<u64, Arc<Lookup>>,
}

/// The newest unfinished lookup for a request.
struct Entry {
    lookup: Arc<Lookup>,
    queue: QueueId,
    serial: u64,
    callers: usize,
    /// Whether it replaced one that all its callers had left.
    is_second_try: bool,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Arc<Request>, Entry>,
    queues: HashMap<QueueId, Queue>,
    last_serial: u64,
}

/// Locks the calling process's table. A forked child makes a new one, as its parent's threads did not come along.
fn lock() -> MutexGuard<'static, Table> {
    struct OfProcess {
        process: u32,
        table: Mutex<Table>,
    }
    static CURRENT: AtomicPtr<OfProcess> = AtomicPtr::new(std::ptr::null_mut());
    let process = std::process::id();
    loop {
        // Acquire pairs with the exchange below.
        let current = CURRENT.load(Acquire);
        // SAFETY: a table that has been published is never freed.
        if let Some(current) = unsafe { current.as_ref() }.filter(|current| current.process == process) {
            return current.table.lock().unwrap_or_else(PoisonError::into_inner);
        }
        let new = Box::into_raw(Box::new(OfProcess { process, table: Mutex::default() }));
        if CURRENT.compare_exchange(current, new, AcqRel, Acquire).is_err() {
            // SAFETY: it is the box from above, which nobody else has seen.
            drop(unsafe { Box::from_raw(new) });
        }
    }
}

/// A caller's interest in a lookup. A lookup that is still queued when the last is dropped is never made.
pub(super) struct Share(Arc<Lookup>);

impl Share {
    pub(super) fn lookup(&self) -> &Lookup {
        &self.0
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        lock().leave(&self.0);
    }
}

/// Finds or starts a lookup for `request`. None if there is no thread for it, and none can be started.
pub(super) fn join(request: &Arc<Request>) -> Option<Share> {
    let mut queue = QueueId { sandbox: request.sandbox, kind: Kind::General };
    let mut table = lock();
    if let Some(share) = table.share(request) {
        return Some(share);
    }
    if table.threads(queue) == queue.most_threads() {
        // This reads a file, so not under the lock.
        drop(table);
        if request.needs_no_name_server() {
            queue.kind = Kind::Reserved;
        }
        table = lock();
        if let Some(share) = table.share(request) {
            return Some(share);
        }
    }
    table.start(request, queue)
}

/// What a lookup thread runs.
fn serve(queue: QueueId) {
    // In a forked child, glibc gives a new thread the resolver of one of the parent's, open socket and all.
    resolver::forget_settings();
    loop {
        let mut table = lock();
        let Some(lookup) = table.take_next(queue) else { return };
        drop(table);
        let began = Time::now();
        let answer = lookup.request.answer();
        // First, so that nobody who comes after a caller has returned gets this answer.
        lock().remove(&lookup);
        lookup.finish(answer, began);
    }
}

impl Table {
    fn threads(&self, queue: QueueId) -> usize {
        self.queues.get(&queue).map_or(0, |queue| queue.threads)
    }

    fn entry_of(&mut self, lookup: &Arc<Lookup>) -> Option<&mut Entry> {
        self.entries.get_mut(&lookup.request).filter(|entry| Arc::ptr_eq(&entry.lookup, lookup))
    }

    fn share(&mut self, request: &Request) -> Option<Share> {
        let entry = self.entries.get_mut(request)?;
        // A lookup that everyone gave up on has probably lost a packet, so a new one may well be quicker. Only one
        // new one, or the callers of a single silent name would take every thread.
        if entry.callers == 0 && !entry.is_second_try {
            return None;
        }
        entry.callers += 1;
        Some(Share(entry.lookup.clone()))
    }

    fn start(&mut self, request: &Arc<Request>, queue: QueueId) -> Option<Share> {
        let mut threads = self.threads(queue);
        if threads < queue.most_threads() && helpers::spawn(c"gosched-lookup", move || serve(queue)).is_ok() {
            threads += 1;
        }
        if threads == 0 {
            return None;
        }
        self.last_serial += 1;
        let serial = self.last_serial;
        let lookup = Arc::new(Lookup::new(request.clone()));
        let joined = self.queues.entry(queue).or_default();
        joined.threads = threads;
        joined.waiting.insert(serial, lookup.clone());
        let is_second_try = self.entries.contains_key(request);
        let entry = Entry { lookup: lookup.clone(), queue, serial, callers: 1, is_second_try };
        self.entries.insert(request.clone(), entry);
        Some(Share(lookup))
    }

    /// The oldest lookup in a queue. If there is none, the calling thread no longer counts and must exit.
    fn take_next(&mut self, id: QueueId) -> Option<Arc<Lookup>> {
        let queue = self.queues.get_mut(&id)?;
        if let Some((_, lookup)) = queue.waiting.pop_first() {
            return Some(lookup);
        }
        queue.threads -= 1;
        if queue.threads == 0 {
            self.queues.remove(&id);
            self.entries.shrink_to_fit();
        }
        None
    }

    fn leave(&mut self, lookup: &Arc<Lookup>) {
        let Some(entry) = self.entry_of(lookup) else { return };
        entry.callers -= 1;
        if entry.callers > 0 {
            return;
        }
        let Entry { queue, serial, .. } = *entry;
        let unstarted = self.queues.get_mut(&queue).and_then(|queue| queue.waiting.remove(&serial));
        if unstarted.is_some() {
            self.remove(lookup);
        }
    }

    fn remove(&mut self, lookup: &Arc<Lookup>) {
        if self.entry_of(lookup).is_some() {
            self.entries.remove(&lookup.request);
        }
    }
}
