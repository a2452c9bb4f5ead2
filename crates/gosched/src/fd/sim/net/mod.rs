//! The simulated network: hosts, packets, and the files that Linux would keep for them.
//!
//! But for `nodes` it is a plain data structure. No call waits: one that would gives `EAGAIN`, and the file has an event once another try
//! is worth making. Nothing here depends on a descriptor's number or an address in memory, so the seed decides it all.
//!
//! | File | Job |
//! |---|---|
//! | `hosts` | Names and addresses, partitions and crashes |
//! | `packets`, `conditions` | Packets on their way, and what the seed does to them |
//! | `files` | What all descriptors share: readiness, events, and who waits for those |
//! | `sockets`, `options`, `names` | What all sockets share, their options, and the ports and paths that they bind |
//! | `nodes` | The real files at those paths |
//! | `connections`, `streams` | Opening and ending a connection, and the data that it carries |
//! | `datagrams`, `pipes`, `counters`, `sets` | Datagram sockets, pipes, eventfds and epoll sets |
//! | `log` | The events that a failure shows |

#![forbid(unsafe_code)]

mod conditions;
mod connections;
mod counters;
mod datagrams;
mod files;
mod hosts;
mod log;
mod names;
mod nodes;
mod options;
mod packets;
mod pipes;
mod sets;
mod sockets;
mod streams;

use std::collections::BTreeMap;
use std::io::IoSlice;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use self::conditions::Conditions;
pub(crate) use self::conditions::Overrides;
use self::connections::{End, EndId};
use self::files::File;
pub(super) use self::files::{FileId, Sleeper, WatchId};
pub(crate) use self::hosts::HostId;
use self::hosts::{Host, Life, Link};
pub(crate) use self::log::Event;
use self::log::Log;
pub(crate) use self::names::Address;
use self::nodes::Nodes;
pub(super) use self::options::Value;
use self::packets::Due;
pub(super) use self::sets::{Change, Subscription};
pub(super) use self::sockets::{Family, Style};
use crate::contain::TaskWaker;
use crate::sched::sim::{EPOCH, Who};
use crate::sys::clock::Time;

pub(super) type Result<T> = rustix::io::Result<T>;

pub(crate) struct Network {
    /// The run's clock, or later while packets are delivered after the clock has stopped.
    now: Time,
    /// A stream of its own, so that the network's luck does not depend on how many steps the run has taken.
    random: Rng,
    /// For choices that must come out the same each time that they are made.
    salt: u64,
    conditions: Conditions,
    hosts: Vec<Host>,
    /// By [`Place`](crate::sched::sim::Place).
    lives: Vec<Life>,
    /// Only those that have ever been blocked.
    links: BTreeMap<[HostId; 2], Link>,
    agenda: BTreeMap<(Time, u64), Due>,
    /// Whoever acts on many of these or of the ends sorts them first, so that all machines agree.
    files: FxHashMap<FileId, Box<File>>,
    ends: FxHashMap<EndId, Box<End>>,
    nodes: Nodes,
    /// The source of every id, so that a stale one names nothing.
    serial: u64,
    /// Those whom events have woken, until the caller takes them.
    pub(super) roused: Vec<Who>,
    pub(super) wakers: Vec<TaskWaker>,
    pub(super) log: Log,
}

/// How a caller wants to receive.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) len: usize,
    pub(super) peeks: bool,
    /// `MSG_WAITALL`.
    pub(super) wants_all: bool,
    /// Whether the call as the program wrote it would wait, and so may hold out for more than one byte.
    pub(super) is_patient: bool,
}

#[derive(Default)]
pub(super) struct Received {
    pub(super) bytes: Vec<u8>,
    /// How many bytes of a message did not fit.
    pub(super) cut_off: usize,
    pub(super) from: Option<Address>,
}

impl Network {
    /// With `keeps_all_events`, its log is complete and can be compared with another's.
    pub(super) fn new(seed: u64, overrides: Overrides, keeps_all_events: bool) -> Network {
        // Forked, because the generator's streams from neighbouring seeds are related.
        let mut random = Rng::with_seed(!seed).fork();
        let mut network = Network {
            now: EPOCH,
            conditions: Conditions::draw(&mut random, overrides),
            salt: random.clone().u64(..),
            random,
            hosts: Vec::new(),
            lives: Vec::new(),
            links: BTreeMap::new(),
            agenda: BTreeMap::new(),
            files: FxHashMap::default(),
            ends: FxHashMap::default(),
            nodes: Nodes::default(),
            serial: 0,
            roused: Vec::new(),
            wakers: Vec::new(),
            log: Log::new(keeps_all_events),
        };
        network.add_first_host();
        network
    }

    pub(super) fn catch_up(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Received {
    fn of(bytes: Vec<u8>) -> Received {
        Received { bytes, ..Received::default() }
    }

    /// As much of a message as fits in `len` bytes.
    fn of_message(mut bytes: Vec<u8>, len: usize, from: Option<Address>) -> Received {
        let cut_off = bytes.len().saturating_sub(len);
        bytes.truncate(len);
        Received { bytes, cut_off, from }
    }
}

fn total(buffers: &[IoSlice<'_>]) -> usize {
    buffers.iter().map(|buffer| buffer.len()).sum()
}

/// The first `len` bytes of the buffers.
fn gather(buffers: &[IoSlice<'_>], len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len);
    for buffer in buffers {
        bytes.extend_from_slice(&buffer[..buffer.len().min(len - bytes.len())]);
    }
    bytes
}

/// The first `len` bytes of a queue, which loses them unless the caller `peeks`.
fn take_front(queue: &mut std::collections::VecDeque<u8>, len: usize, peeks: bool) -> Vec<u8> {
    let (first, second) = queue.as_slices();
    let bytes = gather(&[IoSlice::new(first), IoSlice::new(second)], len);
    if !peeks {
        queue.drain(..len);
    }
    bytes
}
