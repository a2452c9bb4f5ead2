//! Pipes. Their reads are never cut short, since programs may rely on a small write being read whole.

use std::collections::VecDeque;
use std::io::IoSlice;

use rustix::event::PollFlags;
use rustix::io::Errno;

use super::files::{FileId, Kind};
use super::{Network, Request, Result, gather, take_front, total};

const PAGE: usize = 4096;
const CAPACITY: usize = 16 * PAGE;

/// It belongs to the end that reads.
#[derive(Default)]
pub(super) struct Pipe {
    pub(super) bytes: VecDeque<u8>,
    /// What has been read of the first page. Linux frees only whole ones.
    spent: usize,
    /// None once that has been closed.
    pub(super) writer: Option<FileId>,
}

impl Pipe {
    pub(super) fn reader_readiness(&self) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.bytes.is_empty());
        flags.set(PollFlags::HUP, self.writer.is_none());
        flags
    }

    fn room(&self) -> usize {
        CAPACITY - self.spent - self.bytes.len()
    }
}

impl Network {
    /// The end that reads, and the one that writes.
    pub(in crate::fd::sim) fn open_pipe(&mut self) -> Result<[FileId; 2]> {
        let reader = self.open(Kind::PipeReader(Pipe::default()));
        let writer = self.open(Kind::PipeWriter { reader });
        self.pipe(reader)?.writer = Some(writer);
        Ok([reader, writer])
    }

    fn pipe(&mut self, reader: FileId) -> Result<&mut Pipe> {
        match self.file(reader).map(|file| &mut file.kind) {
            Ok(Kind::PipeReader(pipe)) => Ok(pipe),
            _ => Err(Errno::PIPE),
        }
    }

    /// The end that reads, if this is the one that writes.
    fn reader_of(&self, writer: FileId) -> Option<FileId> {
        if let Kind::PipeWriter { reader } = self.files.get(&writer)?.kind { Some(reader) } else { None }
    }

    pub(in crate::fd::sim) fn is_one_pipe(&self, reader: FileId, writer: FileId) -> bool {
        self.reader_of(writer) == Some(reader)
    }

    pub(in crate::fd::sim) fn room_in_pipe(&mut self, writer: FileId) -> Option<usize> {
        Some(self.pipe(self.reader_of(writer)?).ok()?.room())
    }

    pub(super) fn pipe_writer_readiness(&self, reader: FileId) -> PollFlags {
        match self.files.get(&reader).map(|file| &file.kind) {
            Some(Kind::PipeReader(pipe)) if pipe.room() < libc::PIPE_BUF => PollFlags::empty(),
            Some(_) => PollFlags::OUT,
            None => PollFlags::OUT | PollFlags::ERR,
        }
    }

    pub(super) fn read_pipe(&mut self, reader: FileId, request: Request) -> Result<Vec<u8>> {
        let pipe = self.pipe(reader)?;
        let writer = pipe.writer;
        if pipe.bytes.is_empty() && writer.is_some() {
            return Err(Errno::AGAIN);
        }
        let was_full = pipe.room() < libc::PIPE_BUF;
        let len = request.len.min(pipe.bytes.len());
        let bytes = take_front(&mut pipe.bytes, len, request.peeks);
        if request.peeks {
            return Ok(bytes);
        }
        pipe.spent = if pipe.bytes.is_empty() { 0 } else { (pipe.spent + len) % PAGE };
        if was_full {
            self.notify_if_some(writer, PollFlags::OUT);
        }
        Ok(bytes)
    }

    pub(super) fn write_pipe(&mut self, reader: FileId, buffers: &[IoSlice<'_>]) -> Result<usize> {
        let wanted = total(buffers);
        if wanted == 0 {
            return Ok(0);
        }
        let pipe = self.pipe(reader)?;
        let len = wanted.min(pipe.room());
        if len == 0 || len < wanted && wanted <= libc::PIPE_BUF {
            return Err(Errno::AGAIN);
        }
        pipe.bytes.extend(gather(buffers, len));
        self.notify(reader, PollFlags::IN);
        Ok(len)
    }

    pub(super) fn close_pipe_writer(&mut self, reader: FileId) {
        if let Ok(pipe) = self.pipe(reader) {
            pipe.writer = None;
            self.notify(reader, PollFlags::HUP);
        }
    }
}
