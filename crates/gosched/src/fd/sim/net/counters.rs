//! Eventfds.

use std::io::IoSlice;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::files::{FileId, Kind};
use super::{Network, Result, gather, total};

const LARGEST: u64 = u64::MAX - 1;
const BYTES: usize = size_of::<u64>();

pub(super) struct Counter {
    value: u64,
    is_semaphore: bool,
}

impl Counter {
    pub(super) fn readiness(&self) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, self.value > 0);
        flags.set(PollFlags::OUT, self.value < LARGEST);
        flags
    }
}

impl Network {
    pub(in crate::fd::sim) fn open_counter(&mut self, value: u32, is_semaphore: bool) -> FileId {
        self.open(Kind::Counter(Counter { value: value.into(), is_semaphore }))
    }

    fn counter(&mut self, id: FileId) -> Result<&mut Counter> {
        if let Kind::Counter(counter) = &mut self.file(id)?.kind { Ok(counter) } else { Err(Errno::INVAL) }
    }

    pub(super) fn read_counter(&mut self, id: FileId, room: usize) -> Result<Vec<u8>> {
        let counter = self.counter(id)?;
        if room < BYTES {
            return Err(Errno::INVAL);
        }
        if counter.value == 0 {
            return Err(Errno::AGAIN);
        }
        let taken = if counter.is_semaphore { 1 } else { counter.value };
        counter.value -= taken;
        self.notify(id, PollFlags::OUT);
        Ok(taken.to_ne_bytes().into())
    }

    pub(super) fn write_counter(&mut self, id: FileId, buffers: &[IoSlice<'_>]) -> Result<usize> {
        if total(buffers) != BYTES {
            return Err(Errno::INVAL);
        }
        let added = u64::from_ne_bytes(gather(buffers, BYTES).try_into().map_err(|_| Errno::INVAL)?);
        let counter = self.counter(id)?;
        if added > LARGEST {
            return Err(Errno::INVAL);
        }
        if added > LARGEST - counter.value {
            return Err(Errno::AGAIN);
        }
        counter.value += added;
        self.notify(id, PollFlags::IN);
        Ok(BYTES)
    }
}
