//! The `gosched` binary against this process's own debug server, and against servers that misbehave.

mod check;
mod commands;
mod failures;
mod terminal;

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// It would set a terminal's title, close an SVG element, and part and count a folded stack.
const AWKWARD_NAME: &str = "</title><script>\u{1b}]0;x\u{7}\u{9b};\n 7";

/// The address of this process's debug server. Tests take turns, since each sees all its goroutines.
fn program() -> MutexGuard<'static, String> {
    static SERVER: LazyLock<gosched::debug::Server> = LazyLock::new(|| gosched::debug::serve("127.0.0.1:0").unwrap());
    static ADDRESS: LazyLock<Mutex<String>> = LazyLock::new(|| Mutex::new(SERVER.local_addr().to_string()));
    ADDRESS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the binary in `directory`. Its own limits on requests are this call's time limit.
fn gosched(directory: &Path, arguments: &[&str]) -> Output {
    command().current_dir(directory).args(arguments).output().unwrap()
}

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gosched"));
    command.env_remove("GOSCHED_DEBUG_ADDR");
    command
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    only_text(output.stdout)
}

#[track_caller]
fn complaint(output: Output) -> String {
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
    only_text(output.stderr)
}

#[track_caller]
fn only_text(bytes: Vec<u8>) -> String {
    let text = String::from_utf8(bytes).unwrap();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "{text:?}");
    text
}

/// A server that gives these answers, one to a connection, and from then on hangs up.
fn answering(answers: Vec<Vec<u8>>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut answers) = (listener.local_addr().unwrap(), answers.into_iter());
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(&answers.next().unwrap_or_default());
        }
    });
    address
}

fn answer(status: &str, content_type: &str, body: &str) -> Vec<u8> {
    let head = format!("Content-Type: {content_type}\r\nContent-Length: {}\r\nConnection: close", body.len());
    format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").into_bytes()
}
