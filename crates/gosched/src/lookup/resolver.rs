//! The resolver's settings. libc keeps them for each thread in `_res`, where a program may change them, so a lookup
//! thread borrows its caller's.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulong, c_ushort};
use std::ptr::null;

use super::host_entries;
use crate::sched::as_thread;
use crate::sys::real::real;

const RES_INIT: c_ulong = 1;
const SEARCH_DOMAINS: usize = 6;

/// The start of `struct __res_state`, as `<resolv.h>` gives it.
#[repr(C)]
struct State {
    /// Seconds for each try, and the number of tries.
    timing: [c_int; 2],
    options: c_ulong,
    server_count: c_int,
    /// Three of `sockaddr_in`.
    servers: [[u32; 4]; 3],
    id: c_ushort,
    /// Ends with a null.
    search: [*const c_char; SEARCH_DOMAINS + 1],
    default_domain: [c_char; 256],
    print_flags: c_ulong,
    /// The lowest four bits are `ndots`.
    bit_fields: c_uint,
}

const NDOTS: c_uint = 0xf;

/// The calling thread's `_res`.
fn own_state() -> *mut State {
    // SAFETY: that is its signature, and it only computes an address.
    unsafe { real!(__res_state() -> *mut State)() }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Settings {
    timing: [c_int; 2],
    options: c_ulong,
    server_count: c_int,
    servers: [[u32; 4]; 3],
    search: Vec<CString>,
    ndots: c_uint,
}

impl Settings {
    /// None if the caller has never set its resolver up, and so would get the system's settings.
    pub(super) fn of_caller() -> Option<Settings> {
        // SAFETY: the state is the caller's own.
        if unsafe { (*own_state()).options } & RES_INIT == 0 {
            return None;
        }
        // Every lookup begins by reloading settings that came from a `resolv.conf` which has changed since.
        as_thread(host_entries::look_up_a_numeric_host);
        // SAFETY: the state is the caller's own, and nothing changes it during this call.
        let state = unsafe { &*own_state() };
        let domains = state.search.iter().take(SEARCH_DOMAINS).take_while(|domain| !domain.is_null());
        Some(Settings {
            timing: state.timing,
            options: state.options,
            server_count: state.server_count,
            servers: state.servers,
            // SAFETY: each domain is a terminated string.
            search: domains.map(|&domain| unsafe { CStr::from_ptr(domain) }.to_owned()).collect(),
            ndots: state.bit_fields & NDOTS,
        })
    }
}

/// Runs `f` on a lookup thread with a caller's settings, or with the system's.
pub(super) fn with_settings<T>(settings: Option<&Settings>, f: impl FnOnce() -> T) -> T {
    let Some(settings) = settings else { return f() };
    // SAFETY: the state is this thread's own, and the domains outlive their use, which ends below.
    unsafe {
        // This fills in libc's private part, which holds any IPv6 servers.
        libc::res_init();
        let state = &mut *own_state();
        state.timing = settings.timing;
        state.options = settings.options;
        state.server_count = settings.server_count;
        state.servers = settings.servers;
        state.search = std::array::from_fn(|index| settings.search.get(index).map_or(null(), |name| name.as_ptr()));
        state.bit_fields = state.bit_fields & !NDOTS | settings.ndots;
    }
    let value = f();
    // SAFETY: the state is this thread's own.
    unsafe { real!(__res_nclose(*mut State) -> ())(own_state()) };
    forget_settings();
    value
}

/// Makes libc treat the calling thread's resolver as one that has never been set up.
pub(super) fn forget_settings() {
    // SAFETY: the state is this thread's own, and no call is using it.
    let state = unsafe { &mut *own_state() };
    state.timing = [0; 2];
    state.options = 0;
    state.server_count = 0;
    state.search = [null(); _];
}
