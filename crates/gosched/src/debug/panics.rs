//! Saying which goroutine has panicked.

use std::panic::{self, PanicHookInfo};
use std::sync::Mutex;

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
    G::current().task().map(|task| format!("{}, spawned at {}", *task, task.site))
}

/// Goes in front of std's hook, but leaves a program's own alone.
pub(super) fn install() {
    replace_hook(|previous| {
        // With none set, `take_hook` gives std's, and so tells us what that looks like.
        let is_default = std::ptr::eq(&raw const *previous, &raw const *panic::take_hook());
        if is_default { Ok(naming(previous, |line| text::print(line.as_bytes()))) } else { Err(previous) }
    });
}

/// Goes in front of the test harness's hook, and prints where that captures.
pub(crate) fn name_panics_in_tests() {
    replace_hook(|previous| Ok(naming(previous, |line| eprint!("{line}"))));
}

/// `wrap` gives the hook back as an error if it declines.
fn replace_hook(wrap: impl FnOnce(Hook) -> Result<Hook, Hook>) {
    // Hooks cannot be changed during a panic.
    if let Ok(mut installed) = INSTALLED.lock()
        && !*installed
        && !std::thread::panicking()
    {
        let hook = wrap(panic::take_hook());
        *installed = hook.is_ok();
        panic::set_hook(hook.unwrap_or_else(|previous| previous));
    }
}

fn naming(previous: Hook, print: fn(&str)) -> Hook {
    Box::new(move |info| {
        crate::goroutine::under_test::note_panic_begun();
        // std's message begins with a line break.
        whoami().inspect(|goroutine| print(&format!("\n{goroutine}, has panicked:")));
        previous(info);
        if let Some(advice) = slab_panic::note_begun(info.payload()) {
            print(advice);
        }
        crate::goroutine::panics::note_unwinding();
    })
}
