//! Stands for `catcher.rs` on Windows, whose C library turns Ctrl-C into SIGINT.

use std::ffi::c_int;
use std::io;

use libc::sighandler_t;

use super::Signal;
use super::subscribers::note_caught;

pub(super) struct Catcher {
    signal: Signal,
    earlier: sighandler_t,
}

impl Catcher {
    pub(super) fn install(signal: Signal) -> io::Result<Catcher> {
        // The library ends a process that passes it a number which it does not know.
        if ![Signal::INT, Signal::TERM].contains(&signal) {
            return Err(signal.unknown());
        }
        Ok(Catcher { signal, earlier: set_ours(signal.number()) })
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        // SAFETY: it is the handler that was in place.
        unsafe { libc::signal(self.signal.number(), self.earlier) };
    }
}

pub(super) fn act_by_default(signal: Signal) {
    // SAFETY: the call touches no memory.
    unsafe { libc::raise(signal.number()) };
}

fn set_ours(number: c_int) -> sighandler_t {
    // SAFETY: the handler does only what is safe in one.
    unsafe { libc::signal(number, on_signal as *const () as sighandler_t) }
}

extern "C" fn on_signal(number: c_int) {
    // The library has put the default action back.
    set_ours(number);
    note_caught(Signal::from_number(number));
}
