//! A table of reusable values that any thread may read by key.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Clear;
use crate::state::{LOW_BITS, State};

/// Threads take turns at these, so that two seldom want one at once.
const FREE_LISTS: usize = 64;

/// Values that are cleared and used again instead of being dropped. Reading takes no lock.
///
/// ```
/// #[derive(Default)]
/// struct Text(String);
///
/// impl sharded_slab::Clear for Text {
///     fn clear(&mut self) {
///         self.0.clear();
///     }
/// }
///
/// let pool = sharded_slab::Pool::<Text>::new();
/// let key = pool.create_with(|text| text.0.push_str("hello")).unwrap();
/// assert_eq!(pool.get(key).unwrap().0, "hello");
/// assert!(pool.clear(key));
/// assert!(pool.get(key).is_none());
/// ```
pub struct Pool<T> {
    entries: Box<boxcar::Vec<Entry<T>>>,
    free: Box<[FreeList; FREE_LISTS]>,
}

struct Entry<T> {
    state: State,
    /// The list that it goes back to. Otherwise a thread that only creates would never get one back.
    home: usize,
    value: UnsafeCell<T>,
}

// SAFETY: the state makes it a reader-writer lock.
unsafe impl<T: Send + Sync> Sync for Entry<T> {}

/// The indices of closed entries. Taking one out makes the entry the taker's.
#[derive(Default)]
#[repr(align(128))]
struct FreeList(Mutex<Vec<usize>>);

impl FreeList {
    fn lock(&self) -> MutexGuard<'_, Vec<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn own_free_list() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static LIST: usize = THREADS.fetch_add(1, Relaxed) % FREE_LISTS);
    LIST.try_with(|&list| list).unwrap_or(0)
}

impl<T: Clear + Default> Pool<T> {
    /// An empty pool.
    pub fn new() -> Pool<T> {
        Pool { entries: Box::default(), free: Box::new(std::array::from_fn(|_| FreeList::default())) }
    }

    /// Has `initialize` fill in a cleared value, and returns its key, which is never `usize::MAX`. None if the keys
    /// have run out.
    pub fn create_with(&self, initialize: impl FnOnce(&mut T)) -> Option<usize> {
        let home = own_free_list();
        let reused = self.free[home].lock().pop();
        let index = reused.or_else(|| self.grow(home))?;
        let entry = &self.entries[index];
        // SAFETY: it is new or was on a free list, so it is closed and ours.
        initialize(unsafe { &mut *entry.value.get() });
        Some(entry.state.open() | index)
    }

    fn grow(&self, home: usize) -> Option<usize> {
        let index = self.entries.push(Entry { state: State::new(), home, value: UnsafeCell::default() });
        (index < LOW_BITS).then_some(index)
    }

    /// The value under `key`, unless it has been cleared.
    #[inline]
    pub fn get(&self, key: usize) -> Option<Ref<'_, T>> {
        self.reader(key, State::enter)
    }

    /// Makes `key` out of date. Its value is cleared as soon as no [`Ref`] to it is left. Says whether there was one.
    pub fn clear(&self, key: usize) -> bool {
        self.reader(key, State::close).is_some()
    }

    #[inline]
    fn reader(&self, key: usize, admit: impl FnOnce(&State, usize) -> bool) -> Option<Ref<'_, T>> {
        let entry = self.entries.get(key & LOW_BITS)?;
        admit(&entry.state, key).then(|| Ref { pool: self, entry, key })
    }
}

impl<T: Clear + Default> Default for Pool<T> {
    fn default() -> Pool<T> {
        Pool::new()
    }
}

impl<T> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("entries", &self.entries.count()).finish_non_exhaustive()
    }
}

/// Shared access to a value in a [`Pool`], which is not cleared while this lives.
pub struct Ref<'a, T: Clear> {
    pool: &'a Pool<T>,
    entry: &'a Entry<T>,
    key: usize,
}

impl<T: Clear> Ref<'_, T> {
    /// The value's key.
    pub fn key(&self) -> usize {
        self.key
    }
}

impl<T: Clear> Deref for Ref<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: nobody writes while there is a reader.
        unsafe { &*self.entry.value.get() }
    }
}

impl<T: Clear> Drop for Ref<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.entry.state.leave() {
            // No lock is held, because clearing a span closes its parent.
            // SAFETY: the entry is closed, and we were its last reader.
            unsafe { &mut *self.entry.value.get() }.clear();
            self.pool.free[self.entry.home].lock().push(self.key & LOW_BITS);
        }
    }
}

impl<T: Clear + fmt::Debug> fmt::Debug for Ref<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
