//! What `Context::interrupt` does to calls: which of them fail, and which streams end with them.
//!
//! A hook calls [`before`] and [`after`] round its call, and a call that is waiting uses [`fail_if_ended`]. `history`
//! and `last_write` record what that decision needs to know of a descriptor. `waits` decides for `poll` and its kin, and
//! `dead` ends a stream.

pub(super) mod dead;
pub(super) mod history;
mod last_write;
mod waits;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use self::history::Origin;
use self::last_write::Exchange;
pub(super) use self::waits::end_connections_among;
use crate::context::{Activity, Interrupt};
use crate::fd::cache::Descriptor;
use crate::fd::{Direction, changes, query};
use crate::sched::G;
use crate::sched::keeping_errno;
use crate::sys::errno::fail;

/// Whether any call on a descriptor has been made inside `interrupt`. Until then, calls outside it have nothing to note
/// or to check. It is set before the system call that ends a stream, which orders it for whoever sees that end.
static IN_USE: AtomicBool = AtomicBool::new(false);

/// What a hooked call does with its descriptors.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Read(c_int),
    Write(c_int),
    Copy { from: c_int, to: c_int },
    Accept(c_int),
    Connect(c_int),
}

/// Lends `f` the caller's `interrupt`, unless the call comes from the runtime or from a signal handler.
#[inline]
fn with_current<T>(f: impl FnOnce(Option<&Interrupt>) -> T) -> T {
    Interrupt::with_current(|interrupt| f(interrupt.filter(|_| !G::current().is_in_runtime())))
}

/// A hook calls this before its call, on every thread. Gives the error number with which it is to fail without being made.
#[inline(always)]
pub(crate) fn before(call: Use) -> Option<c_int> {
    if let Use::Connect(fd) = call
        && let Some(descriptor) = Descriptor::find(fd)
    {
        // The number may have been an accepted socket's, and closed unseen.
        descriptor.history.set_origin(Origin::Other);
    }
    if IN_USE.load(Relaxed) | Interrupt::is_active() { check(call) } else { None }
}

#[inline(never)]
fn check(call: Use) -> Option<c_int> {
    with_current(|interrupt| check_under(interrupt, call))
}

fn check_under(interrupt: Option<&Interrupt>, call: Use) -> Option<c_int> {
    if interrupt.is_some() && !IN_USE.load(Relaxed) {
        IN_USE.store(true, Relaxed);
    }
    match call {
        Use::Read(fd) => check_read(interrupt, fd),
        Use::Write(fd) => check_write(interrupt, fd),
        Use::Copy { from, to } => check_read(interrupt, from).or_else(|| check_write(interrupt, to)),
        Use::Accept(fd) => fail_if_ended(interrupt?, fd, Direction::Read),
        Use::Connect(fd) if dead::is_known_to_be_marked(fd) => Some(error_of_dead_stream()),
        Use::Connect(fd) => check_write(interrupt, fd),
    }
}

fn check_read(interrupt: Option<&Interrupt>, fd: c_int) -> Option<c_int> {
    if dead::is_known_to_be_marked(fd) {
        return Some(error_of_dead_stream());
    }
    fail_if_ended(interrupt?, fd, Direction::Read)
}

fn check_write(interrupt: Option<&Interrupt>, fd: c_int) -> Option<c_int> {
    let Some(interrupt) = interrupt else {
        Descriptor::find(fd)?.history.note_write_outside_interrupt();
        return None;
    };
    if let Some(descriptor) = Descriptor::get(fd) {
        descriptor.history.note_write_by(interrupt.activity());
    }
    fail_if_ended(interrupt, fd, Direction::Write)
}

/// A hook calls this after its call, on every thread. It takes libc's result, and gives the caller's.
#[inline(always)]
pub(crate) fn after(call: Use, result: isize) -> isize {
    match call {
        Use::Read(fd) | Use::Copy { from: fd, .. } if IN_USE.load(Relaxed) => after_read(fd, result),
        Use::Accept(listener) => {
            changes::opened(result as c_int, Origin::Accepted);
            changes::inherit_low_water_mark(listener, result as c_int);
            result
        }
        _ => result,
    }
}

/// The stream may have been ended during the read, or through a duplicate that no hook saw made.
#[inline(never)]
fn after_read(fd: c_int, result: isize) -> isize {
    let is_dead = match result {
        1.. => dead::is_known_to_be_marked(fd),
        0 => dead::is_marked(fd),
        _ => std::io::Error::last_os_error().raw_os_error() != Some(libc::EAGAIN) && dead::is_marked(fd),
    };
    if is_dead {
        return fail(error_of_dead_stream());
    }
    with_current(|interrupt| {
        if result > 0
            && let Some(interrupt) = interrupt
            && let Some(descriptor) = Descriptor::find(fd)
        {
            descriptor.history.note_read_by(interrupt.activity());
        }
    });
    result
}

/// The error that a call on `fd` must report, if its stream is known to be dead.
pub(crate) fn error_if_dead(fd: c_int) -> Option<c_int> {
    if dead::is_known_to_be_marked(fd) { Some(error_of_dead_stream()) } else { None }
}

/// The error of the caller's own context if that has ended, and otherwise `ECONNABORTED`.
fn error_of_dead_stream() -> c_int {
    let error = with_current(|interrupt| interrupt.and_then(|interrupt| keeping_errno(|| interrupt.error())));
    error.map_or(libc::ECONNABORTED, |error| error.errno())
}

pub(super) fn has_ended(interrupt: &Interrupt) -> bool {
    keeping_errno(|| interrupt.error()).is_some()
}

/// What an ended context does to a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Nothing,
    FailsCall,
    EndsStream,
}

fn effect_on(fd: c_int, direction: Direction, activity: &Activity) -> Effect {
    let Some(socket_type) = query::number(fd, libc::SO_TYPE) else { return Effect::Nothing };
    // std learns through such a pair whether its child reached `exec`, and panics if it cannot.
    let leads_to_child = socket_type == libc::SOCK_SEQPACKET && activity.has_forked.get() && query::is_unnamed_pair(fd);
    // Tokio panics if it cannot read the pair through which it hears of signals.
    let carries_signals = direction == Direction::Read
        && origin(fd) == Origin::NonBlockingPair
        && exchange(fd, activity).is_none()
        && !query::is_blocking(fd);
    if leads_to_child || carries_signals || is_standard_stream(fd) {
        return Effect::Nothing;
    }
    let has_connection = matches!(socket_type, libc::SOCK_STREAM | libc::SOCK_SEQPACKET);
    if has_connection && query::number(fd, libc::SO_ACCEPTCONN) != Some(1) {
        Effect::EndsStream
    } else {
        Effect::FailsCall
    }
}

/// Whether it is a standard stream or a duplicate of one, since ending that would end the stream itself.
fn is_standard_stream(fd: c_int) -> bool {
    let file = query::identity(fd);
    (libc::STDIN_FILENO..=libc::STDERR_FILENO).any(|standard| query::identity(standard) == file)
}

fn origin(fd: c_int) -> Origin {
    Descriptor::find(fd).map_or(Origin::Other, |descriptor| descriptor.history.origin())
}

fn exchange(fd: c_int, activity: &Activity) -> Option<Exchange> {
    Descriptor::find(fd)?.history.exchange_of(activity)
}

/// If a context has ended and this call is one that it fails, ends the stream and gives the error number.
pub(super) fn fail_if_ended(interrupt: &Interrupt, fd: c_int, direction: Direction) -> Option<c_int> {
    let error = keeping_errno(|| interrupt.error())?;
    match effect_on(fd, direction, interrupt.activity()) {
        Effect::Nothing => return None,
        Effect::FailsCall => {}
        Effect::EndsStream => {
            // A blocking socket is in no event loop, so its use says nothing about the connections that are.
            if !query::is_blocking(fd) {
                note_moving_on_to(fd, interrupt.activity());
            }
            end_stream(fd, direction);
        }
    }
    Some(error.errno())
}

fn note_moving_on_to(fd: c_int, activity: &Activity) {
    if let Some(exchange) = exchange(fd, activity) {
        activity.moved_on_at.set(activity.moved_on_at.get().max(exchange.written_at));
    }
}

fn end_stream(fd: c_int, failed: Direction) {
    if failed == Direction::Read && origin(fd) == Origin::Accepted {
        dead::end_reading(fd);
    } else {
        dead::end(fd);
    }
}

/// A child of `fork` shares its parent's sockets, and must not end them on the way to `exec`.
#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_FORK_HANDLERS: extern "C" fn() = {
    extern "C" fn in_parent() {
        Interrupt::with_current(|interrupt| {
            if let Some(interrupt) = interrupt {
                interrupt.activity().has_forked.set(true);
            }
        });
    }
    extern "C" fn in_child() {
        Interrupt::abandon();
    }
    extern "C" fn register() {
        // SAFETY: both handlers only touch the caller's own thread-local.
        unsafe { libc::pthread_atfork(None, Some(in_parent), Some(in_child)) };
    }
    register
};
