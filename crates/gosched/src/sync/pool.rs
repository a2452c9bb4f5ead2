//! Values that are kept for reuse.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::contain::discard;
use crate::sched::os_thread::helpers;
use crate::sched::{self, G, Lock, Section};
use crate::sys::clock::Time;
use crate::sys::spin::SpinLock;
use crate::sys::{cpus, futex, heap};

/// A value is dropped once it has gone unused from one trim to the next.
const TRIM_EVERY: Duration = Duration::from_secs(2);

/// How many shards a pool has, which is a power of two.
static SHARDS: LazyLock<usize> = LazyLock::new(|| cpus::available().max(4).next_power_of_two());

/// Keeps values that are costly to make, such as buffers, so that they can be used again.
///
/// Each P has values of its own, so Ps do not contend for them. One that has not been used for two
/// to four seconds is dropped, on a thread of ours. A value comes back as its last user left it.
///
/// ```
/// use gosched::sync::Pool;
/// use std::sync::LazyLock;
///
/// static BUFFERS: LazyLock<Pool<Vec<u8>>> = LazyLock::new(|| Pool::new(|| Vec::with_capacity(4096)));
///
/// let mut buffer = BUFFERS.get();
/// buffer.clear();
/// buffer.extend(b"scratch space");
/// ```
pub struct Pool<T: Send + 'static> {
    make: Box<dyn Fn() -> T + Send + Sync>,
    store: Arc<Store<T>>,
}

struct Store<T> {
    /// Whether the trimmer knows of the store. Whoever adds to a shard then sets this, and the trimmer clears it.
    is_listed: AtomicBool,
    shards: Box<[CachePadded<Shard<T>>]>,
}

struct Shard<T> {
    /// The newest value. Nobody waits for this lock, so it needs no section and its holder may be preempted.
    top: SpinLock<Top<T>>,
    rest: Lock<Stack<T>>,
}

struct Top<T> {
    value: Option<T>,
    is_fresh: bool,
}

struct Stack<T> {
    values: heap::Vec<T>,
    /// How many at the bottom have not been used since the last trim.
    stale: usize,
}

impl<T> Drop for Top<T> {
    fn drop(&mut self) {
        discard(self.value.take());
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        for value in self.values.drain(..) {
            discard(value);
        }
    }
}

impl<T: Send + 'static> Pool<T> {
    /// An empty pool, which calls `make` whenever it has no value to give.
    pub fn new(make: impl Fn() -> T + Send + Sync + 'static) -> Pool<T> {
        let shard = |_| {
            CachePadded::new(Shard {
                top: SpinLock::new(Top { value: None, is_fresh: false }),
                rest: Lock::new(Stack { values: heap::vec(), stale: 0 }),
            })
        };
        let store = Store { is_listed: AtomicBool::new(false), shards: (0..*SHARDS).map(shard).collect() };
        Pool { make: Box::new(make), store: Arc::new(store) }
    }

    /// Takes a value, or makes one. Dropping the result gives it back.
    #[inline(always)]
    pub fn get(&self) -> Pooled<'_, T> {
        let kept = self.store.own_shard().top.try_lock().and_then(|mut top| top.value.take());
        Pooled { value: ManuallyDrop::new(kept.unwrap_or_else(|| self.get_shared())), pool: self }
    }

    #[inline(never)]
    fn get_shared(&self) -> T {
        self.store.pop().unwrap_or_else(&self.make)
    }

    /// Adds a value that came from elsewhere.
    #[inline(always)]
    pub fn put(&self, value: T) {
        let mut spare = Some(value);
        if let Some(mut top) = self.store.own_shard().top.try_lock() {
            std::mem::swap(&mut top.value, &mut spare);
            top.is_fresh = true;
        }
        if let Some(spare) = spare {
            self.store.push(spare);
        }
        // The trimmer clears this and then locks every shard, so it finds the value or we find this clear.
        if !self.store.is_listed.load(Relaxed) {
            self.list();
        }
    }

    #[cold]
    fn list(&self) {
        // The trimmer goes by real time.
        if sched::sim::is_active() {
            return;
        }
        if !self.store.is_listed.swap(true, Relaxed) && !try_list(Arc::downgrade(&self.store) as Weak<dyn Trim>) {
            self.store.is_listed.store(false, Relaxed);
        }
    }
}

impl<T> Store<T> {
    #[inline(always)]
    fn shard(&self, index: usize) -> &Shard<T> {
        &self.shards[index & (self.shards.len() - 1)]
    }

    /// Where the caller's values are likely to be. Threads' control blocks are a whole number of pages apart.
    #[inline(always)]
    fn own_index() -> usize {
        let g = G::current();
        g.last_proc().unwrap_or(g.address() >> 12)
    }

    #[inline(always)]
    fn own_shard(&self) -> &Shard<T> {
        self.shard(Self::own_index())
    }

    fn pop(&self) -> Option<T> {
        let section = Section::enter();
        let own_index = Self::own_index();
        (own_index..own_index + self.shards.len()).find_map(|index| {
            let mut stack = self.shard(index).rest.lock(&section);
            let value = stack.values.pop()?;
            stack.stale = stack.stale.min(stack.values.len());
            Some(value)
        })
    }

    #[inline(never)]
    fn push(&self, value: T) {
        let section = Section::enter();
        let mut stack = self.own_shard().rest.lock(&section);
        stack.values.push(value);
    }
}

/// What becomes of a store that has been trimmed.
#[derive(PartialEq, Eq)]
enum Listing {
    Stays,
    Leaves,
}

trait Trim: Send + Sync {
    /// Drops the stale values.
    fn trim(&self) -> Listing;
}

impl<T: Send> Trim for Store<T> {
    fn trim(&self) -> Listing {
        self.is_listed.store(false, Relaxed);
        let mut stale = heap::vec();
        let mut has_values = false;
        let section = Section::enter();
        for shard in &self.shards {
            has_values |= shard.top.try_lock().is_none_or(|mut top| {
                let is_stale = !std::mem::take(&mut top.is_fresh);
                stale.extend(top.value.take_if(|_| is_stale));
                top.value.is_some()
            });
            let mut stack = shard.rest.lock(&section);
            let stack = &mut *stack;
            stale.extend(stack.values.drain(..stack.stale));
            stack.values.shrink_to(2 * stack.values.len());
            stack.stale = stack.values.len();
            has_values |= stack.stale > 0;
        }
        let stays_listed = has_values && !self.is_listed.swap(true, Relaxed);
        drop(section);
        for value in stale {
            discard(value);
        }
        if stays_listed { Listing::Stays } else { Listing::Leaves }
    }
}

/// The pools that may hold values. None while there is no trimmer.
static LISTED: Lock<Option<heap::Vec<Weak<dyn Trim>>>> = Lock::new(None);

pub(crate) fn is_trimming(section: &Section) -> bool {
    LISTED.lock(section).is_some()
}

/// Hands a store to the trimmer. Fails if the trimmer is needed and cannot start.
fn try_list(store: Weak<dyn Trim>) -> bool {
    if sched::is_forked() {
        return true;
    }
    let section = Section::enter();
    let mut listed = LISTED.lock(&section);
    if listed.is_none() && helpers::spawn(c"gosched-pools", trim_until_all_are_empty).is_err() {
        return false;
    }
    listed.get_or_insert_with(heap::vec).push(store);
    true
}

fn take_listed() -> heap::Vec<Weak<dyn Trim>> {
    let section = Section::enter();
    let mut listed = LISTED.lock(&section);
    listed.replace(heap::vec()).unwrap_or_else(heap::vec)
}

fn trim_until_all_are_empty() {
    loop {
        futex::sleep_until(Time::after(TRIM_EVERY));
        let mut stores = take_listed();
        // If the pool has gone meanwhile, its last values are dropped here.
        stores.retain(|store| store.upgrade().is_some_and(|store| store.trim() == Listing::Stays));
        let section = Section::enter();
        let mut listed = LISTED.lock(&section);
        if let Some(listed) = &mut *listed {
            listed.append(&mut stores);
        }
        if listed.take_if(|listed| listed.is_empty()).is_some() {
            return;
        }
    }
}

impl<T: Default + Send + 'static> Default for Pool<T> {
    fn default() -> Pool<T> {
        Pool::new(T::default)
    }
}

impl<T: Send + 'static> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").finish_non_exhaustive()
    }
}

/// A value on loan from a [`Pool`]. Dropping it gives the value back.
#[doc(alias = "Put")]
pub struct Pooled<'a, T: Send + 'static> {
    value: ManuallyDrop<T>,
    pool: &'a Pool<T>,
}

impl<T: Send + 'static> Pooled<'_, T> {
    /// Keeps the value for good, as one should a buffer that has grown too large to be worth keeping.
    pub fn into_inner(this: Self) -> T {
        // SAFETY: the destructor, which would take it too, does not run.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(this).value) }
    }
}

impl<T: Send + 'static> Deref for Pooled<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + 'static> DerefMut for Pooled<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Send + 'static> Drop for Pooled<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        self.pool.put(unsafe { ManuallyDrop::take(&mut self.value) });
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Pooled<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
