//! The descriptor reactor: it turns a blocking call on a descriptor into tries that cannot block, and parks between them.
//!
//! # One `recv`, from the hook to the wake-up
//!
//! 1. **The hook.** The linker has bound `recv` to `hooks::io::sockets`. On a goroutine that calls
//!    [`calls::sockets::receive`], which hands the call back to libc if it has a flag that we cannot honour.
//! 2. **The try.** [`retry::Call`] reads the descriptor's count of events, and then makes the system call with
//!    `MSG_DONTWAIT`. Any result but `EAGAIN` is the caller's result.
//! 3. **Should it wait?** `Call::wait` must know whether the socket is in blocking mode, what its timeout is, and
//!    whether it is in the poller. The [`cache`] remembers those, and `Call::check` asks the kernel for what is missing.
//!    At a socket's first wait, [`waiters::Interest::register`] adds it to the runtime's epoll set.
//! 4. **Parking.** [`wait::wait_for_event`] calls [`waiters::park`]. That takes the descriptor's lock and reads the count
//!    again. If the count has moved, the goroutine goes back to step 2, so no event is lost. If not, it joins the
//!    descriptor's list of waiters and parks, and its thread runs another goroutine.
//! 5. **The event.** Data arrives. Whichever thread polls next (`sched::netpoll`) gets the event from epoll, and passes
//!    it to `waiters::on_event`. That adds one to the count, takes the first reader off the list, and wakes it.
//!    A reader whose call could be batched is returned to the poller instead, and `sched::netpoll::batch` wakes it.
//! 6. **The wake-up.** The scheduler runs the goroutine again, on any thread. It returns from `park`, and goes back to
//!    step 2. Once it has data it wakes the next reader, if there is one, since some data may be left.
//!
//! A timeout ends step 4 with `EAGAIN`, and a `close` ends it with `EBADF`. Under `Context::interrupt` the end of a
//! context ends it too, and [`interrupt`] decides what becomes of the call and its stream.
//!
//! Three policies shorten that path, and it is right without them. `short_read` skips a try in step 2 that is sure to
//! find nothing. `fd_cache` lets step 3 trust the cache. `io_batch` makes the tries of many goroutines in one system call,
//! and makes a woken reader's next try in step 5.
//!
//! # Files
//!
//! | Module | Job |
//! |---|---|
//! | [`calls`] | What is particular to each family of calls |
//! | [`retry`] | The loop of tries and waits that they share |
//! | [`partial`] | Finishing a transfer that a try has left half done |
//! | [`wait`] | One wait, by a goroutine or a plain thread, with or without a context |
//! | [`waiters`] | Registering with the poller, parking, and waking; and the same for futures |
//! | [`line`](mod@line) | Whom an event wakes, and how the turn passes from one waiter to the next |
//! | [`goal`], [`waiters::queues`] | Letting one call wait for all that wait for the same thing, on whichever descriptors |
//! | [`cache`], [`changes`] | What is remembered about each descriptor number, and keeping that up to date |
//! | [`class`], [`sets`] | The kinds of descriptor on which a call may park, and the program's own epoll sets |
//! | [`query`] | Questions for the kernel |
//! | [`interrupt`] | What an ended context does to calls and streams |
//! | [`policy`], [`batched`] | `short_read` and `fd_cache`, and our side of `io_batch` |
//! | [`sim`] | The simulated network, which takes the place of the kernel and the poller beneath all of the above |
//!
//! Results here are raw: a count, or a negated error number. The hook turns them into libc's.

/// A raw system call, whose arguments may be any mixture of integers and pointers. In a simulation, [`sim`] answers it.
macro_rules! kernel {
    ($number:ident $(, $argument:expr)*) => {
        $crate::fd::sim::system_call(libc::$number, [$($argument as usize),*])
    };
}
pub(crate) use kernel;

mod batched;
mod cache;
pub(crate) mod calls;
pub(crate) mod changes;
mod class;
mod goal;
pub(crate) mod interrupt;
mod line;
mod partial;
mod policy;
pub(crate) mod query;
mod retry;
pub(crate) mod sets;
pub(crate) mod sim;
mod wait;
mod waiters;

use std::ffi::c_int;

pub(crate) use partial::{buffer, buffers};
pub(crate) use waiters::tasks::{Place, Want, Watch};

/// How a raw system call reports `error`.
pub(crate) const fn failure(error: c_int) -> isize {
    -error as isize
}

/// What a try gives if the call would have to wait.
pub(crate) const WOULD_BLOCK: isize = failure(libc::EAGAIN);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    /// What to ask `poll` for.
    fn event(self) -> i16 {
        match self {
            Direction::Read => libc::POLLIN,
            Direction::Write => libc::POLLOUT,
        }
    }
}
