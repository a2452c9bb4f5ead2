//! Where in the program a thread was spawned.
//!
//! std does not pass its caller's location on, so a spawn notes the innermost calls on its stack. They are a path in a
//! tree that all spawns share, and each node remembers how to get to the next frame, which makes the walk cheap. Naming
//! the calls means reading debug information, so that waits until somebody wants to see the site. Until then the task
//! has a *stand-in*, a location that is part of the path's last node.

use std::panic::Location;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, OnceLock};

use super::location;
use crate::sched::os_thread::lineage;
use crate::slot::{Segment, Step};
use crate::sys::arch::Registers;
use crate::sys::loader::ObjectFinder;

/// In a debug build, five of these are std's own.
const CALLERS_KEPT: usize = 8;

/// Past this many nodes, new paths are cut short.
const MOST_CALLS: usize = 1 << 14;

/// Reading debug information recurses.
const NAMING_STACK_BYTES: usize = 2 << 20;

/// Every stand-in is a copy of this, and no other location is.
const STAND_IN: &Location<'static> = Location::caller();

static UNKNOWN: LazyLock<Option<&Location<'static>>> = LazyLock::new(|| location::leak("(unknown)", 0, 0));
static OBJECTS: LazyLock<ObjectFinder> = LazyLock::new(ObjectFinder::new);
static INNERMOST: OnceLock<&Call> = OnceLock::new();
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// A frame, as reached by one path. It is never freed.
#[repr(C)]
struct Call {
    stand_in: Location<'static>,
    address: usize,
    /// None if the unwind tables do not say.
    step: Option<Step>,
    callee: Option<&'static Call>,
    /// Its callers make a list.
    first_caller: OnceLock<&'static Call>,
    next_sibling: OnceLock<&'static Call>,
    site: OnceLock<&'static Location<'static>>,
}

impl Call {
    /// Finds or adds the call of `callee` that returns to `address`.
    fn find(callee: Option<&'static Call>, address: usize) -> Option<&'static Call> {
        let mut link = callee.map_or(&INNERMOST, |callee| &callee.first_caller);
        loop {
            let call = match link.get() {
                Some(call) => call,
                // A library may be unloaded, and its addresses used again.
                None if !OBJECTS.is_in_executable(address) && callee.is_some_and(|call| call.callee.is_some()) => {
                    return None;
                }
                None if CALLS.load(Relaxed) >= MOST_CALLS => return None,
                None => link.get_or_init(|| Call::new(callee, address)),
            };
            if call.address == address {
                return Some(call);
            }
            link = &call.next_sibling;
        }
    }

    #[cold]
    fn new(callee: Option<&'static Call>, address: usize) -> &'static Call {
        CALLS.fetch_add(1, Relaxed);
        // SAFETY: the caller is to return to that address. The tables need more stack than a small goroutine has.
        let step = crate::grow_stack(32 << 10, 128 << 10, || unsafe { Step::before(&OBJECTS, address) });
        let call: &Call = Box::leak(Box::new(Call {
            stand_in: *STAND_IN,
            address,
            step,
            callee,
            first_caller: OnceLock::new(),
            next_sibling: OnceLock::new(),
            site: OnceLock::new(),
        }));
        std::ptr::from_ref(call).expose_provenance();
        call
    }

    /// The innermost place on the path to this call that is not std's. The path starts in `pthread_create`.
    fn first_place_in_program(&self) -> Option<&'static Location<'static>> {
        let callee = self.callee?;
        callee.first_place_in_program().or_else(|| place_in_program(self.address))
    }
}

/// The stand-in for the site of a spawn.
///
/// # Safety
/// The registers must be those of a frame on the caller's stack, taken in `pthread_create` itself.
pub(super) unsafe fn stand_in(registers: &Registers) -> &'static Location<'static> {
    let mut registers = *registers;
    let mut outermost = None;
    for _ in 0..=CALLERS_KEPT {
        let Some(call) = Call::find(outermost, registers.pc) else { break };
        outermost = Some(call);
        // SAFETY: the tables say that a live frame has saved a register there, which is what a panic relies on too.
        let read = |address: usize| Some(unsafe { (address as *const usize).read_volatile() });
        if call.step.and_then(|step| step.take(&mut registers, read)).is_none() {
            break;
        }
    }
    outermost.map_or(Location::caller(), |call| &call.stand_in)
}

/// The site to show for a task that has this one. For an adopted thread it may read files and allocate.
pub(crate) fn spawn_site(site: &'static Location<'static>) -> &'static Location<'static> {
    if site != STAND_IN {
        return site;
    }
    // SAFETY: only a call hands out such a location, and that is its first field.
    let call: &Call = unsafe { &*std::ptr::with_exposed_provenance(std::ptr::from_ref(site).addr()) };
    if let Some(known) = call.site.get() {
        return known;
    }
    // Its filter may kill the process for opening a file, and a thread's panic opens none.
    if std::thread::panicking() && lineage::is_sandboxed() {
        return UNKNOWN.unwrap_or(site);
    }
    let find = |_| call.first_place_in_program().or(*UNKNOWN);
    match Segment::new(NAMING_STACK_BYTES).map(|mut stack| stack.run(find)) {
        Ok(Ok(Some(found))) => call.site.get_or_init(|| found),
        _ => UNKNOWN.unwrap_or(site),
    }
}

/// The innermost call that returns to `address` and is not std's. Without debug information, the function's name takes
/// the place of the file.
fn place_in_program(address: usize) -> Option<&'static Location<'static>> {
    let mut found = None;
    backtrace::resolve(address as *mut _, |symbol| {
        let function = symbol.name().map(|name| format!("{name:#}"));
        let file = symbol.filename().map(|file| file.to_string_lossy());
        let is_stds = match (&file, &function) {
            (Some(file), _) => {
                ["std", "core", "alloc"].iter().any(|name| file.contains(&format!("library/{name}/src/")))
            }
            (None, Some(function)) => {
                ["std::", "core::", "alloc::"].iter().any(|path| function.trim_start_matches('<').starts_with(path))
            }
            (None, None) => true,
        };
        if found.is_none()
            && !is_stds
            && let Some(name) = file.as_deref().or(function.as_deref())
        {
            found = location::leak(name, symbol.lineno().unwrap_or(0), symbol.colno().unwrap_or(0));
        }
    });
    found
}
