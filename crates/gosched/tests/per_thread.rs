//! `PerThread` around an allocator that checks how it is called. It is the global allocator of this whole suite.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex};
use std::{ptr, slice, thread};

use gosched::{PerThread, chan, go, scope, yield_now};
use support::{Child, block_thread, eventually, isolated, ms, on_both_back_ends, os_thread, procs, threads};

#[global_allocator]
static ALLOCATOR: PerThread<Strict> = PerThread::new(Strict);

/// Aborts if its thread-locals ever change OS threads, or if a block comes back under another layout.
struct Strict;

static HEAPS: AtomicUsize = AtomicUsize::new(0);
static HEAPS_ENDED: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// A size for which `Strict` recurses for ever.
const BOTTOMLESS: usize = 123_457;

struct Heap;

impl Drop for Heap {
    fn drop(&mut self) {
        HEAPS_ENDED.fetch_add(1, Relaxed);
    }
}

thread_local! {
    static OWNER: Cell<i32> = const { Cell::new(0) };
    static HEAP: Heap = const { Heap };
}

fn require(condition: bool, complaint: &str) {
    if !condition {
        let _ = rustix::io::write(std::io::stderr(), complaint.as_bytes());
        std::process::abort();
    }
}

fn recurse(depth: usize) -> usize {
    if std::hint::black_box(depth) == usize::MAX { 0 } else { std::hint::black_box(recurse(depth + 1)) }
}

impl Strict {
    fn check_thread() {
        if OWNER.get() == 0 {
            OWNER.set(os_thread());
            HEAPS.fetch_add(1, Relaxed);
            HEAP.with(|_| ());
        }
        require(OWNER.get() == os_thread(), "a heap changed threads\n");
        CALLS.fetch_add(1, Relaxed);
    }

    /// A block ends with a copy of its layout.
    fn padded(layout: Layout) -> Layout {
        Layout::from_size_align(layout.size() + size_of::<Layout>(), layout.align()).unwrap()
    }
}

// SAFETY: the blocks are the system's, with room for the layout at their end.
unsafe impl GlobalAlloc for Strict {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Strict::check_thread();
        if layout.size() == BOTTOMLESS {
            recurse(0);
        }
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the padding has room.
        unsafe {
            let block = System.alloc(Strict::padded(layout));
            block.add(layout.size()).cast::<Layout>().write_unaligned(layout);
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Strict::check_thread();
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `alloc` wrote it.
        unsafe {
            require(block.add(layout.size()).cast::<Layout>().read_unaligned() == layout, "a layout changed\n");
            System.dealloc(block, Strict::padded(layout));
        }
    }
}

/// A block from some allocator, filled with one byte.
struct Block<'a, A: GlobalAlloc> {
    allocator: &'a A,
    start: *mut u8,
    layout: Layout,
    fill: u8,
}

// SAFETY: it owns its bytes.
unsafe impl<A: GlobalAlloc + Sync> Send for Block<'_, A> {}

impl<'a, A: GlobalAlloc> Block<'a, A> {
    fn zeroed(allocator: &'a A, size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for zero bytes.
        let start = unsafe { allocator.alloc_zeroed(layout) };
        (!start.is_null()).then(|| Block { allocator, start, layout, fill: 0 })
    }

    fn check(&self, bytes: usize) {
        assert_eq!(self.start.addr() % self.layout.align(), 0);
        // SAFETY: they are ours, and initialised.
        assert!(unsafe { slice::from_raw_parts(self.start, bytes) } == vec![self.fill; bytes], "a block changed");
    }

    fn resize_and_fill(&mut self, size: usize, fill: u8) {
        let kept = self.layout.size().min(size);
        // SAFETY: it is this allocator's block, and is written within its new size.
        unsafe {
            self.start = self.allocator.realloc(self.start, self.layout, size);
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
            self.check(kept);
            self.start.write_bytes(fill, size);
        }
        self.fill = fill;
    }
}

impl<A: GlobalAlloc> Drop for Block<'_, A> {
    fn drop(&mut self) {
        self.check(self.layout.size());
        // SAFETY: it is this allocator's block.
        unsafe { self.allocator.dealloc(self.start, self.layout) };
    }
}

#[test]
fn the_allocator_sees_os_threads_and_not_goroutines() {
    isolated(procs(2), || {
        let barrier = Barrier::new(5000);
        scope(|s| {
            for size in 1..=5000 {
                let barrier = &barrier;
                s.go(move || (vec![1u8; size * 4], barrier.wait()).0.len());
            }
        });
        assert!(HEAPS.load(Relaxed) < 50, "{HEAPS:?} heaps");
    });
}

#[test]
fn blocks_keep_their_bytes_between_preempted_goroutines_and_plain_threads() {
    on_both_back_ends(procs(4).time_slice(ms(1) / 10), || {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let (tx, rx) = chan::bounded(64);
        let churn = |number: u64| {
            let mut random = fastrand::Rng::with_seed(seed ^ number);
            for _ in 0..1000 {
                let [size, new_size] = [(); 2].map(|()| 1 + (random.usize(..1 << 15) >> random.u32(..14)));
                let mut block = Block::zeroed(&ALLOCATOR, size, 1 << random.u32(..7)).unwrap();
                block.resize_and_fill(new_size, random.u8(1..));
                drop(tx.try_send(block));
                if random.bool() {
                    drop(rx.try_recv());
                }
            }
        };
        thread::scope(|threads| {
            threads.spawn(|| churn(0));
            scope(|s| (1..32).for_each(|number| drop(s.go(move || churn(number)))));
        });
    });
}

#[test]
fn every_small_size_gets_all_its_bytes() {
    on_both_back_ends(procs(1), || {
        let mut block = Block::zeroed(&ALLOCATOR, 1, 1).unwrap();
        (1..9000).chain((1..9000).rev()).for_each(|size| block.resize_and_fill(size, size as u8));
    });
}

#[test]
fn small_blocks_are_reused_and_few_are_kept() {
    isolated(procs(1), || {
        let _stay = gosched::pin_thread();
        let (calls, live) = (CALLS.load(Relaxed), LIVE_BYTES.load(Relaxed));
        (0..100_000).for_each(|number| drop(std::hint::black_box(Box::new(number))));
        assert!(CALLS.load(Relaxed) - calls < 1000);
        drop((1..=8192).flat_map(|size| [vec![0u8; size], vec![0u8; size % 200]]).collect::<Vec<_>>());
        assert!(LIVE_BYTES.load(Relaxed) < live + (400 << 10));
    });
}

#[test]
fn a_thread_that_exits_ends_its_heap_and_leaves_its_blocks_to_the_next() {
    isolated(procs(1), || {
        let wave = || {
            let runtime = procs(2).build().unwrap();
            runtime.run(|| drop((1..2000).map(|size| vec![0u8; size * 4]).collect::<Vec<_>>()));
        };
        let (before, live) = (threads(), LIVE_BYTES.load(Relaxed));
        for _ in 0..30 {
            let ended = HEAPS_ENDED.load(Relaxed);
            wave();
            eventually(|| HEAPS_ENDED.load(Relaxed) > ended && threads() <= before + 3);
        }
        assert!(LIVE_BYTES.load(Relaxed) < live + 10 * (400 << 10));
    });
}

#[test]
fn more_threads_than_caches_all_allocate() {
    isolated(procs(2), || {
        let arrived = AtomicUsize::new(0);
        let hold_a_thread = || {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 300 {
                block_thread(ms(20));
            }
            Block::zeroed(&ALLOCATOR, 40, 8).unwrap().resize_and_fill(400, 7);
        };
        scope(|s| (0..300).for_each(|_| drop(s.go(|| gosched::blocking(hold_a_thread)))));
        assert!(HEAPS.load(Relaxed) >= 300);
    });
}

/// Takes a lock, sleeps, uses a channel and allocates, and can be told to fail.
struct Busybody {
    calls: Mutex<usize>,
    told: chan::Sender<usize>,
    exhausted: AtomicBool,
}

// SAFETY: the blocks are the global allocator's.
unsafe impl GlobalAlloc for Busybody {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (mut calls, thread) = (self.calls.lock().unwrap(), os_thread());
        *calls += 1;
        thread::sleep(ms(1) / 50);
        yield_now();
        self.told.send(*calls).unwrap();
        require(os_thread() == thread, "the allocator changed threads\n");
        // SAFETY: it is the caller's layout.
        if self.exhausted.load(Relaxed) { ptr::null_mut() } else { unsafe { std::alloc::alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: it came from there.
        unsafe { std::alloc::dealloc(block, layout) }
    }
}

fn busybody(told: chan::Sender<usize>) -> Arc<PerThread<Busybody>> {
    Arc::new(PerThread::new(Busybody { calls: Mutex::new(0), told, exhausted: AtomicBool::new(false) }))
}

#[test]
fn the_allocator_may_block_allocate_and_use_the_runtime() {
    on_both_back_ends(procs(2), || {
        let (tx, rx) = chan::unbounded();
        let (allocator, listener) = (busybody(tx), go(move || rx.iter().collect::<Vec<_>>()));
        let shared = &*allocator;
        scope(|s| (1..100).for_each(|size| drop(s.go(move || Block::zeroed(shared, size * 150, 8).unwrap()))));
        let calls = *allocator.get_ref().calls.lock().unwrap();
        drop(allocator);
        assert!(calls >= 45);
        assert_eq!(listener.join().unwrap(), Vec::from_iter(1..=calls));
    });
}

#[test]
fn running_out_of_memory_is_passed_on_and_loses_nothing() {
    on_both_back_ends(procs(1), || {
        let (tx, _rx) = chan::unbounded();
        let allocator = busybody(tx);
        let mut block = Block::zeroed(&*allocator, 500, 8).unwrap();
        block.resize_and_fill(500, 9);
        allocator.get_ref().exhausted.store(true, Relaxed);
        for size in [3000, 30_000] {
            assert!(Block::zeroed(&*allocator, size, 8).is_none());
            // SAFETY: it is this allocator's block, and stays so when the call fails.
            assert!(unsafe { allocator.realloc(block.start, block.layout, size) }.is_null());
        }
    });
}

/// Counts the blocks that are out.
struct Lender<'a>(&'a AtomicUsize);

// SAFETY: the blocks are the system's.
unsafe impl GlobalAlloc for Lender<'_> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: it is the caller's layout.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.fetch_sub(1, Relaxed);
        // SAFETY: it came from there.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_wrapper_that_is_moved_and_dropped_gives_every_block_back() {
    isolated(procs(1), || {
        let out = AtomicUsize::new(0);
        let allocator = PerThread::new(Lender(&out));
        (1..100).for_each(|size| drop(Block::zeroed(&allocator, size * 50, 8)));
        assert!(out.load(Relaxed) > 0);
        drop(Box::new(allocator));
        assert_eq!(out.load(Relaxed), 0);
    });
}

/// Hands out its own bytes.
#[repr(C, align(16))]
struct Inline([Cell<u8>; 1 << 14], AtomicUsize);

// SAFETY: the bytes are reached only through blocks, which do not overlap.
unsafe impl Sync for Inline {}

// SAFETY: the test asks for multiples of 16 bytes, and no byte is handed out twice.
unsafe impl GlobalAlloc for Inline {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0[self.1.fetch_add(layout.size(), Relaxed)..][..layout.size()].as_ptr().cast_mut().cast()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[test]
fn an_allocator_that_has_moved_hands_out_nothing_from_its_old_place() {
    on_both_back_ends(procs(1), || {
        let mut places = [Some(PerThread::new(Inline([const { Cell::new(0) }; 1 << 14], AtomicUsize::new(0)))), None];
        for place in 0..2 {
            let allocator = places[place].as_ref().unwrap();
            let start = Block::zeroed(allocator, 16, 16).unwrap().start;
            assert!(allocator.get_ref().0.as_ptr_range().contains(&start.cast_const().cast()));
            places.swap(0, 1);
        }
    });
}

#[test]
fn an_overflow_inside_the_allocator_names_the_goroutine() {
    let output = Child::new().env("GOSCHED_BACKEND", "goroutines").run(|| {
        let deep =
            gosched::Builder::new().name("deep").go(|| std::hint::black_box(Vec::<u8>::with_capacity(BOTTOMLESS)));
        drop(deep.unwrap().join());
    });
    assert!(output.stderr.contains("deep") && output.stderr.contains("overflowed its stack"), "{}", output.stderr);
}
