//! Child processes that a context ends.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use gosched::context::{Context, Error};
use gosched::{go, process};

use crate::patience::everywhere;
use crate::support::ms;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn context_error(error: std::io::Error) -> Error {
    *error.into_inner().unwrap().downcast().unwrap()
}

#[test]
fn a_child_that_ends_in_time_gives_its_status_and_all_of_both_outputs() {
    everywhere(|| {
        let (ctx, cancel) = Context::background().with_cancel();
        assert_eq!(process::status(&ctx, &mut shell("exit 3")).unwrap().code(), Some(3));
        let script = "head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; exit 4";
        let output = process::output(&ctx, &mut shell(script)).unwrap();
        assert_eq!((output.status.code(), output.stdout.len(), output.stderr.len()), (Some(4), 200_000, 300_000));

        let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        cat.stdin.as_mut().unwrap().write_all(b"fed").unwrap();
        assert_eq!(process::wait_with_output(&ctx, cat).unwrap().stdout, b"fed");

        let mut missing = Command::new("/no/such/program");
        assert_eq!(process::status(&ctx, &mut missing).unwrap_err().kind(), ErrorKind::NotFound);
        cancel.cancel();
        assert_eq!(context_error(process::output(&ctx, &mut missing).unwrap_err()), Error::Canceled);
    });
}

#[test]
fn a_child_that_outlasts_its_context_is_killed_and_reaped() {
    everywhere(|| {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (ctx, _cancel) = Context::background().with_timeout(ms(10));
        assert_eq!(process::wait(&ctx, &mut child).unwrap_err().kind(), ErrorKind::TimedOut);
        // SAFETY: the call writes nothing.
        assert_eq!(unsafe { libc::waitpid(child.id() as i32, std::ptr::null_mut(), libc::WNOHANG) }, -1);
        assert_eq!(process::wait(&ctx, &mut child).unwrap().signal(), Some(libc::SIGKILL));
    });
}

#[test]
fn a_grandchild_that_keeps_the_pipes_open_delays_nothing_and_dies_with_a_group() {
    everywhere(|| {
        for (ending, has_group) in [("wait", false), ("exit", false), ("wait", true)] {
            // The grandchild lives until its input is closed.
            let (input, keep_alive) = std::io::pipe().unwrap();
            let (news, news_writer) = std::io::pipe().unwrap();
            let mut command = shell(&format!("exec 3<&0; (echo started >&2; exec cat <&3) & {ending}"));
            if has_group {
                command.process_group(0);
            }
            let child = command.stdin(input).stdout(Stdio::piped()).stderr(news_writer).spawn().unwrap();
            drop(command);
            let (ctx, cancel) = Context::background().with_cancel();
            let waiter = go(move || process::wait_with_output(&ctx, child));
            let mut news = BufReader::new(news);
            assert_eq!(news.read_line(&mut String::new()).unwrap(), "started\n".len());
            cancel.cancel();
            assert_eq!(context_error(waiter.join().unwrap().unwrap_err()), Error::Canceled);
            if !has_group {
                drop(keep_alive);
            }
            assert_eq!(news.read(&mut [0]).unwrap(), 0);
        }
    });
}
