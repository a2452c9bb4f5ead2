//! Recognising the panics with which `sharded-slab`, in which `tracing-subscriber` keeps its spans, refuses more than
//! 4,096 threads. They get advice, and the scheduler is told so that the program can recover.

#![forbid(unsafe_code)]

use std::any::Any;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

#[cfg(goroutines)]
use crate::sched::stacks::id_shortage;

const ADVICE: &str = "gosched: sharded-slab, which tracing-subscriber uses, has room for only 4,096 live goroutines. \
To lift that limit, add this to your workspace's root Cargo.toml, with gosched's own path or git address:
[patch.crates-io]
sharded-slab = { path = \"path/to/gosched/patches/sharded-slab\" }
";

static HAS_ADVISED: AtomicBool = AtomicBool::new(false);

/// The unusable ids whose holders are known. A panic that is passed on names an id that its new goroutine does not hold.
static CLAIMED_IDS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// An entry in [`CLAIMED_IDS`], which lasts as long as the library's own thread-local.
struct Claim(usize);

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED_IDS.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
    }
}

thread_local!(static CLAIM: OnceCell<Claim> = const { OnceCell::new() });

enum Failure {
    /// The thread was given this id and keeps it, but it is too high to use.
    UnusableId(usize),
    /// The thread was given no id.
    NoId,
}

impl Failure {
    fn of(payload: &(dyn Any + Send)) -> Option<Failure> {
        let message = payload.downcast_ref::<String>()?;
        if let Some(rest) = message.strip_prefix("Thread count overflowed the configured max count. Thread index = ") {
            return rest.split(',').next()?.parse().ok().map(Failure::UnusableId);
        }
        let has_no_id = message.starts_with("creating a new thread ID (") && message.contains("sharded_slab::");
        has_no_id.then_some(Failure::NoId)
    }
}

/// For the panic hook. If the panic is one of these, it starts the recovery and returns what to print.
pub(crate) fn note_begun(payload: &(dyn Any + Send)) -> Option<&'static str> {
    recover(Failure::of(payload)?);
    HAS_ADVISED.store(true, Relaxed);
    Some(ADVICE)
}

/// For a panic that has ended a goroutine, and that our hook has not seen if the program has set one of its own.
#[cold]
#[inline(never)]
pub(super) fn note_caught(payload: &(dyn Any + Send)) {
    let Some(failure) = Failure::of(payload) else { return };
    recover(failure);
    if !HAS_ADVISED.swap(true, Relaxed) {
        crate::sys::text::print(ADVICE.as_bytes());
    }
}

fn recover(failure: Failure) {
    #[cfg(goroutines)]
    id_shortage::note();
    let Failure::UnusableId(id) = failure else { return };
    // This fails only among the thread's destructors, when the id is going back anyway.
    let _ = CLAIM.try_with(|claim| {
        if claim.get().is_none() && CLAIMED_IDS.lock().unwrap_or_else(PoisonError::into_inner).insert(id) {
            claim.get_or_init(|| Claim(id));
            #[cfg(goroutines)]
            id_shortage::note_unusable_id();
        }
    });
}
