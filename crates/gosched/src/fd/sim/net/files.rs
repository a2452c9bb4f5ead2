//! What every kind of open file shares: its readiness, its events, and who waits for those.

use std::ffi::c_int;
use std::io::IoSlice;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::counters::Counter;
use super::pipes::Pipe;
use super::sets::Set;
use super::sockets::{Family, Socket, Style};
use super::{Network, Received, Request, Result};
use crate::contain::TaskWaker;
use crate::fd::class::Class;
use crate::sched::sim::Who;

/// What is reported whether or not it was asked for.
pub(super) const TROUBLE: PollFlags = PollFlags::ERR.union(PollFlags::HUP);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::fd::sim) struct FileId(u64);

pub(super) struct File {
    pub(super) kind: Kind,
    pub(super) is_non_blocking: bool,
    /// How many descriptors name it.
    numbers: usize,
    /// Counts its events.
    events: u32,
    watches: Vec<Watch>,
    /// The epoll sets that it is in, each with the number under which it was added.
    pub(super) sets: Vec<(FileId, c_int)>,
}

pub(super) enum Kind {
    Socket(Socket),
    PipeReader(Pipe),
    PipeWriter { reader: FileId },
    Counter(Counter),
    Set(Set),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::fd::sim) struct WatchId(u64);

/// A wait, which the first event that it wants ends.
struct Watch {
    id: WatchId,
    wants: PollFlags,
    sleeper: Sleeper,
}

pub(in crate::fd::sim) enum Sleeper {
    Goroutine(Who),
    Task(TaskWaker),
}

/// Adds the second names that Linux has for being readable and writable.
fn with_synonyms(mut flags: PollFlags) -> PollFlags {
    flags.set(PollFlags::RDNORM, flags.contains(PollFlags::IN));
    flags.set(PollFlags::WRNORM, flags.contains(PollFlags::OUT));
    flags
}

impl Network {
    /// A file that one descriptor names.
    pub(super) fn open(&mut self, kind: Kind) -> FileId {
        let id = FileId(self.next_serial());
        let file = File { kind, is_non_blocking: false, numbers: 1, events: 0, watches: Vec::new(), sets: Vec::new() };
        self.files.insert(id, Box::new(file));
        id
    }

    pub(super) fn file(&mut self, id: FileId) -> Result<&mut File> {
        self.files.get_mut(&id).map(Box::as_mut).ok_or(Errno::BADF)
    }

    pub(in crate::fd::sim) fn duplicate(&mut self, id: FileId) -> Result<()> {
        self.file(id)?.numbers += 1;
        Ok(())
    }

    /// Gives up one of the file's descriptors.
    pub(in crate::fd::sim) fn close(&mut self, id: FileId) {
        // Those that wait under this number must hear of it.
        self.wake_watches(id, PollFlags::all());
        let Ok(file) = self.file(id) else { return };
        file.numbers -= 1;
        if file.numbers > 0 {
            return;
        }
        let Some(file) = self.files.remove(&id) else { return };
        for (set, number) in file.sets {
            self.forget_member(set, id, number);
        }
        match file.kind {
            Kind::Socket(socket) => self.close_socket(id, socket),
            Kind::PipeReader(pipe) => self.notify_if_some(pipe.writer, PollFlags::ERR),
            Kind::PipeWriter { reader } => self.close_pipe_writer(reader),
            Kind::Counter(_) => {}
            Kind::Set(set) => self.close_set(id, set),
        }
    }

    /// What `F_GETFL` gives.
    pub(in crate::fd::sim) fn status_flags(&mut self, id: FileId) -> Result<c_int> {
        let file = self.file(id)?;
        let access = match file.kind {
            Kind::PipeReader(_) => libc::O_RDONLY,
            Kind::PipeWriter { .. } => libc::O_WRONLY,
            _ => libc::O_RDWR,
        };
        Ok(if file.is_non_blocking { access | libc::O_NONBLOCK } else { access })
    }

    pub(in crate::fd::sim) fn set_non_blocking(&mut self, id: FileId, is_on: bool) -> Result<()> {
        self.file(id)?.is_non_blocking = is_on;
        Ok(())
    }

    /// Which of `wanted` hold now, along with any trouble.
    pub(in crate::fd::sim) fn readiness(&self, id: FileId, wanted: PollFlags) -> PollFlags {
        let all = match self.files.get(&id).map(|file| &file.kind) {
            None => return PollFlags::NVAL,
            Some(Kind::Socket(socket)) => self.socket_readiness(socket),
            Some(Kind::PipeReader(pipe)) => pipe.reader_readiness(),
            Some(Kind::PipeWriter { reader }) => self.pipe_writer_readiness(*reader),
            Some(Kind::Counter(counter)) => counter.readiness(),
            Some(Kind::Set(set)) => self.set_readiness(set),
        };
        with_synonyms(all) & (wanted | TROUBLE)
    }

    /// What `FIONREAD` gives.
    pub(in crate::fd::sim) fn unread(&mut self, id: FileId) -> Result<usize> {
        match &self.file(id)?.kind {
            Kind::Socket(_) => self.unread_on_socket(id),
            Kind::PipeReader(pipe) => Ok(pipe.bytes.len()),
            &Kind::PipeWriter { reader } => Ok(self.unread(reader).unwrap_or(0)),
            Kind::Counter(_) | Kind::Set(_) => Err(Errno::NOTTY),
        }
    }

    pub(in crate::fd::sim) fn read(&mut self, id: FileId, request: Request) -> Result<Received> {
        match self.file(id)?.kind {
            Kind::Socket(_) | Kind::PipeReader(_) if request.len == 0 => Ok(Received::default()),
            Kind::Socket(_) => self.receive(id, request),
            Kind::PipeReader(_) => self.read_pipe(id, request).map(Received::of),
            Kind::PipeWriter { .. } => Err(Errno::BADF),
            Kind::Counter(_) => self.read_counter(id, request.len).map(Received::of),
            Kind::Set(_) => Err(Errno::INVAL),
        }
    }

    pub(in crate::fd::sim) fn write(&mut self, id: FileId, buffers: &[IoSlice<'_>]) -> Result<usize> {
        match self.file(id)?.kind {
            Kind::Socket(_) => self.send(id, buffers, None),
            Kind::PipeReader(_) => Err(Errno::BADF),
            Kind::PipeWriter { reader } => self.write_pipe(reader, buffers),
            Kind::Counter(_) => self.write_counter(id, buffers),
            Kind::Set(_) => Err(Errno::INVAL),
        }
    }

    pub(in crate::fd::sim) fn class(&self, id: FileId) -> Class {
        match self.files.get(&id).map(|file| &file.kind) {
            Some(Kind::Socket(Socket { family: Family::Unix, .. })) => Class::Unix,
            Some(Kind::Socket(Socket { style: Style::Stream, .. })) => Class::Tcp,
            Some(Kind::Socket(_)) => Class::Udp,
            Some(Kind::PipeReader(_) | Kind::PipeWriter { .. }) => Class::Pipe,
            Some(Kind::Counter(_)) => Class::Notifier,
            Some(Kind::Set(_)) => Class::Set,
            None => Class::Other,
        }
    }

    /// Leaks the wakers, since dropping one could run the code of a goroutine that has been abandoned.
    pub(in crate::fd::sim) fn forget_wakers(&mut self) {
        let watches = self.files.values_mut().flat_map(|file| file.watches.drain(..));
        for watch in watches {
            std::mem::forget(watch);
        }
        for waker in self.wakers.drain(..) {
            std::mem::forget(waker);
        }
    }

    /// Whether `splice` can take bytes from it.
    pub(in crate::fd::sim) fn is_byte_stream(&mut self, id: FileId) -> bool {
        self.file(id).is_ok_and(|file| match &file.kind {
            Kind::Socket(socket) => socket.style == Style::Stream,
            kind => matches!(kind, Kind::PipeReader(_) | Kind::PipeWriter { .. }),
        })
    }

    /// Gives the file an event.
    pub(super) fn notify(&mut self, id: FileId, events: PollFlags) {
        let events = with_synonyms(events);
        self.wake_watches(id, events);
        let Ok(file) = self.file(id) else { return };
        for (set, number) in file.sets.clone() {
            self.notify_set(set, id, number, events);
        }
    }

    pub(super) fn notify_if_some(&mut self, id: Option<FileId>, events: PollFlags) {
        if let Some(id) = id {
            self.notify(id, events);
        }
    }

    fn wake_watches(&mut self, id: FileId, events: PollFlags) {
        let Some(file) = self.files.get_mut(&id) else { return };
        file.events = file.events.wrapping_add(1);
        for watch in file.watches.extract_if(.., |watch| events.intersects(watch.wants | TROUBLE)) {
            match watch.sleeper {
                Sleeper::Goroutine(who) => self.roused.push(who),
                Sleeper::Task(waker) => self.wakers.push(waker),
            }
        }
    }

    pub(in crate::fd::sim) fn event_count(&self, id: FileId) -> u32 {
        self.files.get(&id).map_or(0, |file| file.events)
    }

    /// Has the first of the events that it `wants` wake `sleeper`.
    pub(in crate::fd::sim) fn watch(&mut self, file: FileId, wants: PollFlags, sleeper: Sleeper) -> WatchId {
        let id = WatchId(self.next_serial());
        if let Ok(file) = self.file(file) {
            file.watches.push(Watch { id, wants, sleeper });
        }
        id
    }

    /// Gives the sleeper back, unless an event has woken it.
    pub(in crate::fd::sim) fn unwatch(&mut self, file: FileId, id: WatchId) -> Option<Sleeper> {
        let watches = &mut self.file(file).ok()?.watches;
        let index = watches.iter().position(|watch| watch.id == id)?;
        Some(watches.remove(index).sleeper)
    }
}
