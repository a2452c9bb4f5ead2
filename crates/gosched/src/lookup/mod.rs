//! Name lookups, for the entry points in `hooks::lookup`.
//!
//! libc's resolver cannot park and cannot be interrupted. So another thread makes the call, and the caller waits for
//! the answer as it would for a channel. A caller whose context ends stops waiting, and leaves the call to finish.
//!
//! | Module | Job |
//! |---|---|
//! | `addresses`, `names`, `host_entries` | One family of calls each: its question, and how its answer reaches the caller |
//! | `resolver` | The resolver's settings, which libc keeps for each thread |
//! | `table` | Which lookups are shared, which wait for a thread, and the threads themselves |
//! | `pending` | One lookup, and waiting for it |
//! | `local` | Which hosts need no name server |

pub(crate) mod addresses;
pub(crate) mod host_entries;
mod local;
pub(crate) mod names;
mod pending;
mod resolver;
mod table;

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use self::resolver::Settings;
use crate::context::Interrupt;
use crate::sched::{self, G, handing_off, keeping_errno};
use crate::sys::clock::Time;
use crate::sys::errno::fail;

/// A lookup that began this long before a caller came may have sent its queries to a server that was still down.
const STALE_AGE: Duration = Duration::from_millis(250);

unsafe extern "C" {
    pub(crate) safe fn __h_errno_location() -> *mut c_int;
}

/// The arguments of a call, copied so that they outlive a caller that leaves.
#[derive(PartialEq, Eq, Hash)]
enum Question {
    Addresses(addresses::Question),
    Names(names::Question),
    HostEntry(host_entries::Question),
}

/// What a call returned, and what it wrote through its arguments.
enum Reply {
    Addresses(addresses::Reply),
    Names(names::Reply),
    HostEntry(host_entries::Reply),
}

/// Everything that a lookup's answer depends on. Callers with equal requests share a lookup.
#[derive(PartialEq, Eq, Hash)]
struct Request {
    question: Question,
    sandbox: u64,
    settings: Option<Settings>,
}

struct Answer {
    reply: Reply,
    /// Zero if the call left `errno` alone.
    errno: c_int,
    /// Zero if the call left `h_errno` alone.
    h_errno: c_int,
}

impl Request {
    /// Makes the real call, on a lookup thread.
    fn answer(&self) -> Answer {
        // SAFETY: it only computes an address.
        let errno = unsafe { libc::__errno_location() };
        // SAFETY: both error numbers are the calling thread's own.
        resolver::with_settings(self.settings.as_ref(), || unsafe {
            *errno = 0;
            *__h_errno_location() = 0;
            let reply = match &self.question {
                Question::Addresses(question) => Reply::Addresses(question.ask()),
                Question::Names(question) => Reply::Names(question.ask()),
                Question::HostEntry(question) => Reply::HostEntry(question.ask()),
            };
            Answer { reply, errno: *errno, h_errno: *__h_errno_location() }
        })
    }

    fn needs_no_name_server(&self) -> bool {
        let host = match &self.question {
            Question::Addresses(question) => question.host(),
            Question::Names(question) => question.host(),
            Question::HostEntry(question) => question.host(),
        };
        host.is_known_locally()
    }
}

impl Answer {
    fn is_temporary_failure(&self) -> bool {
        match &self.reply {
            Reply::Addresses(reply) => reply.code == libc::EAI_AGAIN,
            Reply::Names(reply) => reply.code == libc::EAI_AGAIN,
            Reply::HostEntry(reply) => reply.is_temporary_failure(),
        }
    }

    /// Leaves the caller's error numbers as the call would have.
    fn set_error_numbers(&self) {
        // SAFETY: both are the caller's own.
        unsafe {
            if self.errno != 0 {
                *libc::__errno_location() = self.errno;
            }
            if self.h_errno != 0 {
                *__h_errno_location() = self.h_errno;
            }
        }
    }
}

/// Why a caller has no answer.
enum Unanswered {
    /// Its context ended, with this error number.
    Interrupted(c_int),
    /// No thread could be started, so the caller must make the call itself.
    NoThread,
}

/// Whether a lookup thread should make the caller's call. A plain thread needs one only to be interrupted.
fn wants_a_thread() -> bool {
    let g = G::current();
    g.can_park() || (Interrupt::is_active() && !g.is_in_runtime())
}

/// Whether the caller has a locale of its own, on which the conversion of international names would depend.
fn has_own_locale() -> bool {
    const GLOBAL_LOCALE: isize = -1;
    // SAFETY: with no new locale, it only asks.
    unsafe { libc::uselocale(std::ptr::null_mut()) as isize != GLOBAL_LOCALE }
}

/// Has a lookup thread answer `question`, and returns what `deliver` makes of the reply. `real` is the caller's own
/// call, for when there is no thread. `interrupted` turns an ended context's error number into the call's result.
fn look_up(
    question: Question,
    deliver: impl FnOnce(&Reply) -> c_int,
    interrupted: impl FnOnce(c_int) -> c_int,
    real: impl FnOnce() -> c_int,
) -> c_int {
    match keeping_errno(|| wait_for_answer(question)) {
        Ok(answer) => {
            let code = deliver(&answer.reply);
            answer.set_error_numbers();
            code
        }
        Err(Unanswered::Interrupted(error)) => {
            fail::<c_int>(error);
            interrupted(error)
        }
        Err(Unanswered::NoThread) => handing_off(real),
    }
}

fn wait_for_answer(question: Question) -> Result<Arc<Answer>, Unanswered> {
    let arrival = Time::now();
    let request = Arc::new(Request {
        question,
        sandbox: sched::os_thread::lineage::sandbox_id(),
        settings: Settings::of_caller(),
    });
    loop {
        pending::check_context()?;
        let share = table::join(&request).ok_or(Unanswered::NoThread)?;
        let (answer, began) = share.lookup().wait()?;
        // A call of the caller's own might have succeeded. The next lookup begins after its arrival, so this ends.
        let is_stale = answer.is_temporary_failure() && began + STALE_AGE < arrival;
        if !is_stale {
            return Ok(answer);
        }
    }
}
