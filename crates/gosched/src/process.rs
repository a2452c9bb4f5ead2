//! Child processes that are killed when a context ends: Go's `exec.CommandContext`. Unix only.
//!
//! ```
//! use gosched::{context::Context, process};
//! use std::{io::ErrorKind, process::Command, time::Duration};
//!
//! let (ctx, _cancel) = Context::background().with_timeout(Duration::from_secs(60));
//! assert_eq!(process::output(&ctx, Command::new("echo").arg("hello"))?.stdout, b"hello\n");
//!
//! let (ctx, _cancel) = ctx.with_timeout(Duration::from_millis(10));
//! let error = process::status(&ctx, Command::new("sleep").arg("60")).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::TimedOut);
//! # std::io::Result::Ok(())
//! ```
//!
//! Each function does what its namesake in `std::process` does. If the context ends first, it kills the child with SIGKILL,
//! waits for it, and fails with the context's [`Error`](crate::context::Error). It does not then wait for the child's own
//! children, even if they keep its pipes open. To have those killed too, give the child a process group of its own, with
//! [`process_group(0)`](std::os::unix::process::CommandExt::process_group).

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use crate::context::Context;
use crate::{Builder, chan, select};

/// Runs `command`, and returns how it ended. It starts nothing if `ctx` has ended.
#[track_caller]
#[doc(alias = "CommandContext")]
pub fn status(ctx: &Context, command: &mut Command) -> io::Result<ExitStatus> {
    ctx.check()?;
    wait(ctx, &mut command.spawn()?)
}

/// Runs `command`, and returns all that it wrote. It starts nothing if `ctx` has ended.
///
/// It sets the command's standard output and error to be piped. Standard input stays as it was set, and is inherited by
/// default. For any other arrangement, spawn the child yourself and call [`wait_with_output`].
#[track_caller]
pub fn output(ctx: &Context, command: &mut Command) -> io::Result<Output> {
    ctx.check()?;
    collect_output(ctx, command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?, Life::Unreaped)
}

/// Closes the child's standard input, and waits for it to end.
#[track_caller]
pub fn wait(ctx: &Context, child: &mut Child) -> io::Result<ExitStatus> {
    drop(child.stdin.take());
    match child.try_wait()? {
        Some(status) => Ok(status),
        None => supervise(ctx, child, Life::Unreaped, [None, None]).map(|output| output.status),
    }
}

/// Closes the child's standard input, reads whichever of its standard output and error are piped to their ends, and waits
/// for it to end.
#[track_caller]
pub fn wait_with_output(ctx: &Context, mut child: Child) -> io::Result<Output> {
    let life = if child.try_wait()?.is_some() { Life::Reaped } else { Life::Unreaped };
    collect_output(ctx, child, life)
}

/// A child's id is its own until it is reaped. After that, a signal might hit a stranger.
#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unreaped,
    Reaped,
}

#[track_caller]
fn collect_output(ctx: &Context, mut child: Child, life: Life) -> io::Result<Output> {
    drop(child.stdin.take());
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    supervise(ctx, &mut child, life, pipes.map(|pipe| pipe.map(File::from)))
}

/// Reads `pipes` and reaps the child. However this fails, the child has been killed and reaped.
#[track_caller]
fn supervise(ctx: &Context, child: &mut Child, life: Life, pipes: [Option<File>; 2]) -> io::Result<Output> {
    let id = child.id() as libc::pid_t;
    let kill = || {
        if life == Life::Unreaped {
            // SAFETY: the calls touch no memory. A group with this id exists only if it was made for the child.
            unsafe {
                libc::kill(-id, libc::SIGKILL);
                libc::kill(id, libc::SIGKILL);
            }
        }
    };
    let written = watch(ctx, kill, pipes, || if life == Life::Unreaped { until_ended(id) } else { Ok(()) });
    // With SIGCHLD ignored, the system has reaped the child itself.
    if written.as_ref().is_err_and(|error| error.raw_os_error() != Some(libc::ECHILD)) {
        kill();
    }
    let status = child.wait();
    let [stdout, stderr] = written?;
    Ok(Output { status: status?, stdout, stderr })
}

/// Reads `pipes` and calls `wait`, while a goroutine stands by to call `kill` and stop the reading if `ctx` ends.
#[track_caller]
fn watch(
    ctx: &Context,
    kill: impl FnOnce() + Send,
    pipes: [Option<File>; 2],
    wait: impl FnOnce() -> io::Result<()>,
) -> io::Result<[Vec<u8>; 2]> {
    let stop_pipe = if pipes.iter().any(Option::is_some) { Some(io::pipe()?) } else { None };
    let (finish, finished) = chan::bounded::<()>(0);
    let stand_by = || {
        select! {
            recv(ctx.done()) -> _ => {}
            recv(finished) -> _ => return Ok(()),
        }
        kill();
        if let Some((_, stop)) = &stop_pipe {
            { stop }.write_all(&[0])?;
        }
        ctx.check().map_err(io::Error::from)
    };
    crate::scope(|scope| {
        let killer = Builder::new().go_scoped(scope, stand_by)?;
        let written = stop_pipe.as_ref().map_or(Ok(Default::default()), |(stop, _)| read_to_ends(pipes, stop));
        let written = written.and_then(|written| wait().map(|()| written));
        drop(finish);
        killer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        written
    })
}

/// Reads both pipes until they have ended, or `stop` is readable.
fn read_to_ends(mut pipes: [Option<File>; 2], stop: &PipeReader) -> io::Result<[Vec<u8>; 2]> {
    let mut written = [Vec::new(), Vec::new()];
    let mut buffer = vec![0; 32 << 10];
    while pipes.iter().any(Option::is_some) {
        // `poll` skips a negative descriptor.
        let [first, second] = pipes.each_ref().map(|pipe| pipe.as_ref().map_or(-1, File::as_raw_fd));
        let mut polled =
            [first, second, stop.as_raw_fd()].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: it is an array of that length.
        retrying(|| unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as libc::nfds_t, -1) })?;
        if polled[2].revents != 0 {
            break;
        }
        for index in (0..pipes.len()).filter(|&index| polled[index].revents != 0) {
            let Some(pipe) = &mut pipes[index] else { continue };
            match pipe.read(&mut buffer)? {
                0 => pipes[index] = None,
                length => written[index].extend_from_slice(&buffer[..length]),
            }
        }
    }
    Ok(written)
}

/// Waits for a child to end, and leaves it unreaped.
fn until_ended(id: libc::pid_t) -> io::Result<()> {
    // SAFETY: zero is a valid description, which the call only fills in.
    retrying(|| unsafe {
        libc::waitid(libc::P_PID, id as libc::id_t, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT)
    })
}

/// Makes a call of libc's again for as long as signals interrupt it.
fn retrying(mut call: impl FnMut() -> libc::c_int) -> io::Result<()> {
    while call() < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}
