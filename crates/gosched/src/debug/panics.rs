//! Saying which goroutine has panicked.

#![forbid(unsafe_code)]

use std::panic::{self, PanicHookInfo};
use std::sync::Mutex;

use crate::adoption::spawn_site;
use crate::goroutine::slab_panic;
use crate::sched::G;
use crate::sys::text;

type Hook = Box<dyn Fn(&PanicHookInfo<'_>) + Send + Sync>;

/// Whether our hook has been set.
static INSTALLED: Mutex<bool> = Mutex::new(false);

/// Describes the calling goroutine for a log or a panic hook, or returns None on a plain thread.
///
/// ```
/// let worker = gosched::Builder::new().name("worker").go(gosched::debug::whoami)?;
/// let start = format!("goroutine {} \"worker\", spawned at ", worker.id());
/// assert!(worker.join().unwrap().unwrap().starts_with(&start));
/// # std::io::Result::Ok(())
/// ```
pub fn whoami() -> Option<String> {
    G::with_own_task(|task| format!("{task}, spawned at {}", spawn_site(task.site)))
}

/// Puts our panic hook in front of std's, but leaves a program's own alone.
pub(super) fn install() {
    replace_hook(|previous| {
        // With none set, `take_hook` gives std's, and so tells us what that looks like.
        let is_default = std::ptr::eq(&raw const *previous, &raw const *panic::take_hook());
        if is_default { Ok(naming(previous, |line| text::print(line.as_bytes()))) } else { Err(previous) }
    });
}

/// Puts our panic hook in front of the test harness's. It prints with `eprint!`, which the harness captures.
pub(crate) fn name_panics_in_tests() {
    replace_hook(|previous| Ok(naming(previous, |line| eprint!("{line}"))));
}

/// Replaces the panic hook with what `wrap` makes of it, at most once. To decline, `wrap` returns the hook as an error.
fn replace_hook(wrap: impl FnOnce(Hook) -> Result<Hook, Hook>) {
    let Ok(mut installed) = INSTALLED.lock() else { return };
    // Hooks cannot be changed during a panic.
    if *installed || std::thread::panicking() {
        return;
    }
    match wrap(panic::take_hook()) {
        Ok(ours) => {
            *installed = true;
            panic::set_hook(ours);
        }
        Err(previous) => panic::set_hook(previous),
    }
}

/// A hook that names the goroutine, and then calls `previous`.
fn naming(previous: Hook, print: fn(&str)) -> Hook {
    Box::new(move |info| {
        crate::goroutine::under_test::note_panic_begun();
        // std's message begins with a line break.
        if let Some(goroutine) = whoami() {
            print(&format!("\n{goroutine}, has panicked:"));
        }
        previous(info);
        if let Some(advice) = slab_panic::note_begun(info.payload()) {
            print(advice);
        }
    })
}
