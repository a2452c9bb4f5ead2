//! Ending the waits of code that knows nothing of contexts.
//!
//! A hook that is about to wait for a descriptor does this, outside any section unless it says otherwise:
//!
//! 1. [`Interrupt::with_current`]. If there is none, it waits as usual.
//! 2. [`Interrupt::error`]. If there is one, it gives up, or waits as usual if its call is not one that fails.
//! 3. It waits until [`Interrupt::deadline`] at the latest, and also for the [`Interrupt::cancel_flag`]. A goroutine calls
//!    [`CancelFlag::park`] in place of `Waiter::park`, and a plain thread adds [`CancelFlag::descriptor`] to its `poll`.
//! 4. However that wait ends, it tries its call again, and goes back to 2.

use std::cell::{Cell, OnceCell};
use std::ptr::NonNull;
use std::sync::Arc;

#[cfg(goroutines)]
use super::Activity;
use super::node::Node;
use super::{Cancel, CancelFlag, Context, Error};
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
    /// | One that came from `accept` | As for a stream socket, but a failed read ends only reading, so that a server can still say why |
    /// | A listener, or a datagram socket | The call fails, and the socket stays usable |
    /// | A pipe, an eventfd, a terminal, a file, or a standard stream even if it is a socket | Nothing happens |
    ///
    /// `poll`, `select` and `epoll_wait` never fail. Instead, the connections in the wait that `f` was the last to write
    /// to are ended, and the wait reports them. One is spared if `f` had read its answer before it wrote to another
    /// socket in the wait, since it may be back in its pool.
    ///
    /// Calls nest, and then the end of any of their contexts interrupts. But a call on
    /// [`without_cancel`](Self::without_cancel), or on any descendant of it, obeys only its own context. Use that for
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
    /// - sleeps, locks, joins and channels, which have no way to fail: use [`sleep`](Self::sleep), or `select!` on
    ///   [`done`](Self::done);
    /// - a child process: wait for it with `gosched::process`;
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
        let Some(node) = &self.node else { return f() };
        let outer = INNERMOST.get();
        let deadline =
            Interrupt::with_current(|outer| outer.map_or(node.deadline, |outer| outer.deadline.min(node.deadline)));
        let interrupt = Interrupt {
            // SAFETY: `self` is borrowed for longer than `interrupt` lives.
            node: unsafe { Ref::new(NonNull::from(node)) },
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
    /// Borrowed, since a clone would write a count that every request of a server may share.
    node: Ref<Arc<Node>>,
    outer: Option<Ref<Interrupt>>,
    deadline: Time,
    /// Made at the first wait.
    listener: OnceCell<Listener>,
    /// Only the outermost call's is used.
    #[cfg(goroutines)]
    activity: Activity,
}

impl Interrupt {
    /// Whether the caller is inside any. It costs one load.
    #[inline]
    pub(crate) fn is_active() -> bool {
        INNERMOST.get().is_some()
    }

    /// Lends `f` the caller's innermost.
    #[inline]
    pub(crate) fn with_current<T>(f: impl FnOnce(Option<&Interrupt>) -> T) -> T {
        // SAFETY: it is in the frame of a call that encloses this one.
        f(INNERMOST.get().map(|innermost| unsafe { innermost.get() }))
    }

    fn outer(&self) -> Option<&Interrupt> {
        // SAFETY: it is in the frame of a call that encloses the one that holds `self`.
        self.outer.map(|outer| unsafe { outer.get() })
    }

    /// Leaves every call that the caller is inside.
    #[cfg(goroutines)]
    pub(crate) fn abandon() {
        INNERMOST.set(None);
    }

    #[cfg(goroutines)]
    pub(crate) fn activity(&self) -> &Activity {
        self.outer().map_or(&self.activity, Interrupt::activity)
    }

    fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        // SAFETY: each is borrowed by the call that holds its `Interrupt`.
        std::iter::successors(Some(self), |interrupt| interrupt.outer())
            .map(|interrupt| unsafe { interrupt.node.get() })
    }

    /// How the innermost context that has ended did so.
    pub(crate) fn error(&self) -> Option<Error> {
        self.nodes().find_map(|node| node.error())
    }

    /// The earliest of the contexts' deadlines. The cancel flag need not be set when it passes.
    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    /// A flag that is set when one of the contexts is cancelled, or already has been.
    pub(crate) fn cancel_flag(&self) -> &CancelFlag {
        let listen = || {
            let flag = Arc::new(CancelFlag::default());
            let children = self.nodes().map(|node| Cancel(Node::with_flag(node, flag.clone()))).collect();
            Listener { flag, _children: children }
        };
        &self.listener.get_or_init(listen).flag
    }
}

struct Listener {
    flag: Arc<CancelFlag>,
    /// For each context, a child that sets the flag.
    _children: Vec<Cancel>,
}
