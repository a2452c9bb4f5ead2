//! Stands for `bell.rs` where there is no futex that a signal handler may use.

#![forbid(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

static PIPE: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();

/// Set while the pipe has a byte. It never has more, so a write cannot wait or fail, and `errno` stays as it is.
static IS_RUNG: AtomicBool = AtomicBool::new(false);

pub(super) fn prepare() -> io::Result<()> {
    if PIPE.get().is_none() {
        let pipe = io::pipe()?;
        PIPE.get_or_init(|| pipe);
    }
    Ok(())
}

pub(super) fn ring() {
    let Some((_, writer)) = PIPE.get() else { return };
    // Release pairs with the acquire in `wait`.
    if !IS_RUNG.swap(true, Release) {
        let _ = { writer }.write(&[0]);
    }
}

pub(super) fn wait() {
    let (reader, _) = PIPE.get().expect("the bell has been prepared");
    { reader }.read_exact(&mut [0]).expect("the pipe that announces signals has been closed");
    // Acquire pairs with the release in `ring`.
    IS_RUNG.swap(false, Acquire);
}
