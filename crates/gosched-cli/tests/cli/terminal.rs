//! `top` on a pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::*;

const LEAVE_SCREEN: &str = "\u{1b}[?25h\u{1b}[?7h\u{1b}[?1049l";

struct Session {
    child: Child,
    terminal: File,
    shown: Receiver<String>,
}

impl Session {
    fn start(arguments: &[&str]) -> Session {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&terminal).unwrap();
        resize(&terminal, 80, 24);
        let end = || pty::ioctl_tiocgptpeer(&terminal, flags).unwrap();
        let mut command = command();
        command.args(arguments).env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        // SAFETY: it only makes system calls.
        unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)) };
        let ((show, shown), mut reader) = (mpsc::channel(), terminal.try_clone().unwrap());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = reader.read(&mut buffer) {
                _ = show.send(String::from_utf8_lossy(&buffer[..size]).into_owned());
            }
        });
        Session { child: command.spawn().unwrap(), terminal, shown }
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        let (mut seen, start) = (String::new(), std::time::Instant::now());
        while !seen.contains(text) {
            let Ok(more) = self.shown.recv_timeout(TIME_LIMIT.saturating_sub(start.elapsed())) else {
                panic!("{text:?} is not in {seen:?}")
            };
            seen += &more;
        }
    }

    fn press(&mut self, keys: &str) {
        self.terminal.write_all(keys.as_bytes()).unwrap();
    }

    fn echoes(&self) -> bool {
        tcgetattr(&self.terminal).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON)
    }

    #[track_caller]
    fn assert_restored(mut self) -> ExitStatus {
        self.wait_for(LEAVE_SCREEN);
        let status = self.child.wait().unwrap();
        assert!(self.echoes());
        status
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = (self.child.kill(), self.child.wait());
    }
}

fn resize(terminal: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(terminal, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

fn top(address: &str) -> Session {
    let session = Session::start(&["top", address, "--interval", "50ms"]);
    session.wait_for("Goroutines");
    assert!(!session.echoes());
    session
}

#[test]
fn keys_and_signals_give_the_terminal_back() {
    let address = program();
    for key in ["q", "\u{3}", "\u{1b}"] {
        let mut session = top(&address);
        session.press(key);
        assert!(session.assert_restored().success());
    }
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let session = top(&address);
        kill_process(Pid::from_child(&session.child), signal).unwrap();
        assert_eq!(session.assert_restored().signal(), Some(signal.as_raw()));
    }
}

#[test]
fn top_pauses_and_survives_any_size() {
    let address = program();
    let mut session = top(&address);
    for (columns, rows) in [(1, 1), (20, 3), (300, 100)] {
        resize(&session.terminal, columns, rows);
        session.wait_for(&format!("\u{1b}[{rows};1H"));
    }
    session.press(" ");
    session.wait_for("paused");
    session.press("q");
    assert!(session.assert_restored().success());
}

#[test]
fn top_goes_on_when_the_program_stops_answering() {
    let reading =
        ureq::get(format!("http://{}/debug/gosched/top?seconds=0", program())).config().proxy(None).build().call();
    let reading = reading.unwrap().body_mut().read_to_string().unwrap();
    let address = answering(vec![answer("200 OK", "application/json", &reading)]).to_string();
    let mut session = Session::start(&["top", &address]);
    session.wait_for("hung up");
    session.press("q");
    assert!(session.assert_restored().success());
}

#[test]
fn a_recording_shows_its_progress_and_keeps_its_bytes_off_the_terminal() {
    let (address, directory) = (program(), tempfile::tempdir().unwrap());
    let file = directory.path().join("trace");
    let mut session = Session::start(&["trace", &address, "-o", file.to_str().unwrap()]);
    session.wait_for("Recording");
    assert!(session.child.wait().unwrap().success());
    Session::start(&["trace", &address, "-o", "-"]).wait_for("not for a terminal");
}
