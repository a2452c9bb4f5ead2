//! A file of records, one JSON string to a line.
//!
//! One goroutine does the writing, so that a request can give up on a stalled file without leaving half a line.

use crate::error::Error;
use gosched::chan::{self, Receiver, Sender};
use gosched::context::Context;
use gosched::{Builder, JoinHandle, select};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

pub struct Journal {
    file: Arc<File>,
    entries: Sender<Entry>,
    writer: JoinHandle<()>,
}

struct Entry {
    line: String,
    written: Sender<io::Result<()>>,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Journal> {
        let file = Arc::new(File::options().append(true).create(true).open(path)?);
        let ((entries, queue), writers_file) = (chan::bounded(0), file.clone());
        let writer = Builder::new().name("journal").go(move || write_entries(&writers_file, queue))?;
        Ok(Journal { file, entries, writer })
    }

    /// A record that times out may still be written.
    pub fn append(&self, ctx: &Context, text: &str) -> Result<(), Error> {
        let (written, outcome) = chan::bounded(1);
        let entry = Entry { line: format!("{}\n", serde_json::Value::from(text)), written };
        select! {
            send(self.entries, entry) -> sent => sent.expect("the writer outlives the journal"),
            recv(ctx.done()) -> _ => return Err(Error::Timeout),
        }
        select! {
            recv(outcome) -> outcome => outcome.expect("the writer answers every entry").map_err(Error::Journal),
            recv(ctx.done()) -> _ => Err(Error::Timeout),
        }
    }

    /// No file can be polled for this, so each caller holds an OS thread while the others go on without it.
    pub fn sync(&self) -> Result<(), Error> {
        self.file.sync_data().map_err(Error::Journal)
    }

    /// Waits for the line that is being written.
    pub fn close(self) {
        drop(self.entries);
        self.writer.join().expect("the writer panicked");
    }
}

fn write_entries(mut file: &File, queue: Receiver<Entry>) {
    for entry in queue {
        // Its request may have given up.
        _ = entry.written.send(file.write_all(entry.line.as_bytes()));
    }
}
