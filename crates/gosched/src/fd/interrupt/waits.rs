//! Which connections an ended context ends when its caller is in `poll`, `select` or `epoll_wait`.
//!
//! Those are the ones in the wait that the caller was the last to write to. But a wait may also cover a pool's idle
//! connections. So one is spared if the caller read its answer, and only then moved on to write to another socket.

#![forbid(unsafe_code)]

use std::ffi::c_int;

use super::last_write::Exchange;
use super::{Effect, effect_on, end_stream, exchange, note_moving_on_to};
use crate::context::Activity;
use crate::fd::cache::Descriptor;
use crate::fd::class::{Class, MOST_NESTING};
use crate::fd::{Direction, query};
use crate::sched::keeping_errno;
use crate::sys::heap;

/// A socket in the wait that the caller was the last to write to.
struct Written {
    fd: c_int,
    exchange: Exchange,
    effect: Effect,
    is_in_a_set: bool,
}

/// Ends the connections on which the caller has a request in progress, among a wait's descriptors and the members of its
/// epoll sets.
pub(in crate::fd) fn end_connections_among(awaited: impl Iterator<Item = c_int>, activity: &Activity) {
    let mut sockets = heap::vec();
    for fd in awaited {
        collect(fd, 0, activity, &mut sockets);
    }
    let last_in_wait = sockets.iter().map(|socket| socket.exchange.written_at).max().unwrap_or(0);
    // An event loop's set outlasts a socket that has failed and been closed. `poll` is told afresh what is awaited.
    let last_in_sets = last_in_wait.max(activity.moved_on_at.get());
    for socket in sockets.iter().filter(|socket| socket.effect == Effect::EndsStream) {
        let moved_on_at = if socket.is_in_a_set { last_in_sets } else { last_in_wait };
        if socket.exchange.answered_at.is_none_or(|answered_at| answered_at > moved_on_at) {
            let has_room = query::ready(socket.fd, libc::POLLOUT) & libc::POLLOUT != 0;
            note_moving_on_to(socket.fd, activity);
            end_stream(socket.fd, if has_room { Direction::Read } else { Direction::Write });
        }
    }
}

/// Adds `fd` to `sockets` if it belongs there, or else its members that do. `depth` counts the sets that it is inside.
fn collect(fd: c_int, depth: u32, activity: &Activity, sockets: &mut heap::Vec<Written>) {
    if let Some(exchange) = exchange(fd, activity) {
        let effect = effect_on(fd, Direction::Write, activity);
        if effect != Effect::Nothing {
            sockets.push(Written { fd, exchange, effect, is_in_a_set: depth > 0 });
        }
    } else if depth < MOST_NESTING && is_set(fd) {
        for &member in members_of(fd, activity).iter() {
            collect(member, depth + 1, activity, sockets);
        }
    }
}

fn is_set(fd: c_int) -> bool {
    let class = match Descriptor::find(fd).and_then(Descriptor::known_class) {
        Some(class) => class,
        // Most members are sockets, and this tells so in one system call.
        None if query::file_type(fd) == Some(libc::S_IFSOCK) => return false,
        None => keeping_errno(|| Class::of(fd)),
    };
    matches!(class, Class::Set | Class::OpaqueSet)
}

/// With no `/proc` to say what is in the set, the non-blocking sockets that await an answer stand in for its members.
fn members_of(set: c_int, activity: &Activity) -> heap::Vec<c_int> {
    query::members(set).unwrap_or_else(|| {
        let is_awaited = |&fd: &c_int| {
            exchange(fd, activity).is_some_and(|exchange| exchange.answered_at.is_none()) && !query::is_blocking(fd)
        };
        let mut members = heap::vec();
        members.extend(Descriptor::numbers().filter(is_awaited));
        members
    })
}
