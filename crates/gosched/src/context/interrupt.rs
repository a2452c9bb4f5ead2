//! Ending the waits of code that knows nothing of contexts.
//!
//! A hook that is about to wait for a descriptor does this, outside any section unless it says otherwise:
//!
//! 1. [`Interrupt::current`]. If there is none, it waits as usual.
//! 2. [`Interrupt::error`]. If there is one, it gives up, or waits as usual if its call is not one that fails.
//! 3. It waits, until [`Interrupt::deadline`] at the latest, and listens to the [`Interrupt::bell`]. A goroutine calls
//!    [`Bell::park`] in place of `Waiter::park`, and a plain thread adds [`Bell::descriptor`] to its `poll`.
//! 4. However that wait ends, it tries its call again, and goes back to 2.

use std::cell::{Cell, OnceCell};
#[cfg(goroutines)]
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

#[cfg(goroutines)]
use rustix::event::{EventfdFlags, eventfd};

use super::node::Node;
#[cfg(goroutines)]
use super::{Activity, Hidden};
use super::{Cancel, Context, Error};
use crate::sched::{Lock, Outcome, Section, WaitList, WaitNode, Waiter};
use crate::sys::clock::Time;
use crate::sys::pointer::Ref;

thread_local!(static INNERMOST: Cell<Option<Ref<Interrupt>>> = const { Cell::new(None) });

impl Context {
    /// Calls `f`, and makes its calls on sockets fail once the context has ended, also inside crates that know nothing
    /// of contexts. A call that is waiting fails then, and so does any later one, even if it need not wait. The error is
    /// `ETIMEDOUT` ([`TimedOut`](std::io::ErrorKind::TimedOut)) for a deadline and `ECANCELED` for a cancellation. It
    /// fails name lookups in the same way, and works on plain threads too.
    ///
    /// **A stream whose call has failed in this way is dead**, so that nobody can take the answer to an abandoned
    /// request for their own. Its queued data is discarded, and a TCP peer is reset. Later calls fail, through any
    /// duplicate and on any thread, and a read never reports the end of the file.
    ///
    /// | Descriptor | When the context has ended |
    /// |---|---|
    /// | A stream socket | The call fails, and the stream is dead |
    /// | One that came from `accept` | The same, but a failed read ends only reading, so that a server can still say why |
    /// | A listener, or a datagram socket | The call fails, and the socket stays usable |
    /// | A pipe, an eventfd, a terminal, a file, or a standard stream even if it is a socket | Nothing happens |
    ///
    /// `poll`, `select` and `epoll_wait` never fail. Instead, the connections in the wait that `f` was the last to write
    /// to are ended, and the wait reports them. One is spared if `f` had read its answer before it wrote to another of
    /// them, since it may be back in its pool.
    ///
    /// Calls nest, and then the end of any of their contexts interrupts. But a call on
    /// [`without_cancel`](Self::without_cancel), or on any descendant of it, heeds only its own context. Use that for
    /// cleanup, and for a socket that requests share, such as a log's.
    ///
    /// ```
    /// use gosched::context::Context;
    /// use std::io::Write;
    ///
    /// # let (mut log, _collector) = std::io::pipe().map(|(reader, writer)| (writer, reader)).unwrap();
    /// let (request, cancel) = Context::background().with_cancel();
    /// request.interrupt(|| {
    ///     cancel.cancel();
    ///     request.without_cancel().interrupt(|| writeln!(log, "the request was cancelled")).unwrap();
    /// });
    /// ```
    ///
    /// It cannot reach:
    /// - a computation: ask [`err`](Self::err) between steps;
    /// - sleeps, locks, joins and channels, which have no way to fail: `select!` on [`done`](Self::done);
    /// - a child process: kill it from [`after_func`](Self::after_func);
    /// - other goroutines and threads, even those that `f` starts or hands work to;
    /// - system calls that do not go through libc;
    /// - any call at all in a build that has only the thread back end, or in a shared library.
    pub fn interrupt<T>(&self, f: impl FnOnce() -> T) -> T {
        struct Restore(Option<Ref<Interrupt>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                INNERMOST.set(self.0);
            }
        }
        let _restore = Restore(INNERMOST.get());
        if self.shields {
            INNERMOST.set(None);
        }
        let Some(node) = self.node.clone() else { return f() };
        let outer = INNERMOST.get();
        let deadline = outer.map_or(node.deadline, |outer| outer.deadline.min(node.deadline));
        let interrupt = Interrupt {
            node,
            outer,
            deadline,
            listener: OnceCell::new(),
            #[cfg(goroutines)]
            activity: Activity::default(),
        };
        // Declared last, so that the pointer is withdrawn before the contexts are dropped.
        let _withdraw = Restore(outer);
        // SAFETY: the pointer is withdrawn before the frame ends, and only calls made from `f` see it.
        INNERMOST.set(Some(unsafe { Ref::new(NonNull::from(&interrupt)) }));
        f()
    }
}

/// A call to [`Context::interrupt`] that is in progress, together with those around it.
pub(crate) struct Interrupt {
    node: Arc<Node>,
    outer: Option<Ref<Interrupt>>,
    deadline: Time,
    /// The bell, and for each context a child that rings it.
    listener: OnceCell<(Arc<Bell>, Vec<Cancel>)>,
    /// Only the outermost call's is used.
    #[cfg(goroutines)]
    activity: Activity,
}

impl Interrupt {
    /// The caller's innermost. It costs one load, and is valid until the hook that asks returns.
    #[inline]
    pub(crate) fn current() -> Option<Ref<Interrupt>> {
        INNERMOST.get()
    }

    /// Leaves every call that the caller is inside.
    #[cfg(goroutines)]
    pub(crate) fn abandon() {
        INNERMOST.set(None);
    }

    #[cfg(goroutines)]
    pub(crate) fn activity(&self) -> &Activity {
        self.outer.as_deref().map_or(&self.activity, Interrupt::activity)
    }

    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        std::iter::successors(Some(self), |interrupt| interrupt.outer.as_deref()).map(|interrupt| &interrupt.node)
    }

    /// How the innermost context that has ended did so.
    pub(crate) fn error(&self) -> Option<Error> {
        self.nodes().find_map(|node| node.error())
    }

    /// The earliest of the contexts' deadlines. The bell need not ring for it.
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// What rings when one of the contexts is cancelled, or already has been.
    pub(crate) fn bell(&self) -> &Bell {
        let listen = || {
            let bell = Arc::new(Bell::default());
            let ringers = self.nodes().map(|node| Cancel(Node::ringing(node.clone(), bell.clone()))).collect();
            (bell, ringers)
        };
        &self.listener.get_or_init(listen).0
    }
}

/// Wakes the one caller that an [`Interrupt`] belongs to. Once rung it stays so, and [`Interrupt::error`] has an answer.
#[derive(Default)]
pub(crate) struct Bell {
    state: Lock<BellState>,
    #[cfg(goroutines)]
    event: std::sync::OnceLock<Hidden>,
}

#[derive(Default)]
struct BellState {
    rung: bool,
    listener: WaitList<()>,
}

impl Bell {
    pub(super) fn ring(&self) {
        let section = Section::enter();
        let mut state = self.state.lock(&section);
        state.rung = true;
        let listener = state.listener.claim_first();
        drop(state);
        if let Some((listener, _)) = listener {
            listener.wake(&section);
        }
        #[cfg(goroutines)]
        self.signal_event();
    }

    #[cfg(goroutines)]
    fn signal_event(&self) {
        if let Some(event) = self.event.get() {
            event.signal();
        }
    }

    /// As [`Waiter::park`], but the bell also ends the wait, with `Outcome::Woken(token)`. The waiter must come from
    /// [`Waiter::new`], and the caller must afterwards take it out of wherever else it has published it.
    pub(crate) fn park(&self, section: &Section, waiter: &Waiter, token: u32) -> Outcome {
        let node = WaitNode::new(waiter, token, ());
        let mut state = self.state.lock(section);
        if state.rung && waiter.withdraw() {
            return Outcome::Woken(token as usize);
        }
        // SAFETY: the node is new, and is removed below.
        unsafe { state.listener.push_back(&node) };
        drop(state);
        let outcome = waiter.park(section);
        // SAFETY: this is the list that it went into.
        unsafe { self.state.lock(section).listener.remove(&node) };
        outcome
    }

    /// A descriptor that is readable once the bell has rung. It is made on first use, which fails if the process has
    /// no descriptor to spare.
    #[cfg(goroutines)]
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        if let Some(event) = self.event.get() {
            return Some(event.as_fd());
        }
        let event = Hidden::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok())?;
        let event = self.event.get_or_init(|| event);
        // The lock orders us with `ring`: either it sees the descriptor, or we see that it has rung.
        if self.state.lock(&Section::enter()).rung {
            self.signal_event();
        }
        Some(event.as_fd())
    }
}

#[cfg(all(test, goroutines))]
mod tests {
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;
    use crate::sched::{Wait, WaitReason};

    const LIMIT: Duration = Duration::from_secs(60);

    /// Calls `wait` inside two contexts, the outer of which is cancelled before it or meanwhile.
    fn cancelling_the_outer_context(wait: impl Fn(&Bell)) {
        for delay in [0, 0, 0, 5] {
            let (outer, cancel) = Context::background().with_cancel();
            let (inner, _cancel) = Context::background().with_timeout(10 * LIMIT);
            let interrupted = || {
                let interrupt = Interrupt::current().unwrap();
                assert_eq!((interrupt.error(), Some(interrupt.deadline().to_instant())), (None, inner.deadline()));
                std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(delay)), drop(cancel)));
                (0..2).for_each(|_| wait(interrupt.bell()));
                assert_eq!(interrupt.error(), Some(Error::Canceled));
            };
            outer.interrupt(|| inner.interrupt(interrupted));
            assert!(Interrupt::current().is_none());
        }
    }

    #[test]
    fn the_bell_wakes_a_parked_caller() {
        let park = |bell: &Bell| {
            let section = Section::enter();
            let waiter = Waiter::new(&section, Wait::new(WaitReason::Sleep, Time::after(LIMIT)));
            let outcome = bell.park(&section, &waiter, 7);
            drop(section);
            assert_eq!(outcome, Outcome::Woken(7));
        };
        cancelling_the_outer_context(park);
        crate::run(|| cancelling_the_outer_context(park));
    }

    #[test]
    fn the_bell_makes_its_descriptor_readable() {
        cancelling_the_outer_context(|bell| {
            let mut watched = [PollFd::from_borrowed_fd(bell.descriptor().unwrap(), PollFlags::IN)];
            assert_eq!(poll(&mut watched, Some(&Timespec::try_from(LIMIT).unwrap())), Ok(1));
        });
    }
}
