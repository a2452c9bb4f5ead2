//! What ties a goroutine to an OS thread, and what the kernel keeps for each thread.
//!
//! | File | Job |
//! |---|---|
//! | `pin`, `dedicated` | A goroutine that keeps an M to itself, and one that has a plain thread of its own |
//! | `kernel_state` | Pinning a goroutine that changes its thread |
//! | `lineage` | What a new thread would inherit, and whether two threads agree in it |
//! | `descriptor_table` | Threads that have a table of descriptors of their own |
//! | `signal_masks` | Keeping our threads from taking a signal that the application has blocked |
//! | `pending_signals` | Keeping one goroutine's blocked signal from reaching another |
//! | `handlers` | Running the application's signal handlers as a plain thread would |
//! | `setxid`, `remote` | glibc's own signal, and having another thread make a call by way of it |
//! | `locals` | Lending a goroutine its M's thread-locals |
//! | `exemption` | Threads that must not be adopted |
//! | `helpers` | Our own threads that run no goroutines |

pub(crate) mod dedicated;
pub(crate) mod exemption;
pub(crate) mod helpers;

#[cfg(goroutines)]
pub(crate) mod descriptor_table;
#[cfg(goroutines)]
pub(crate) mod handlers;
#[cfg(goroutines)]
pub(crate) mod kernel_state;
#[cfg(goroutines)]
pub(crate) mod lineage;
#[cfg(goroutines)]
pub(crate) mod locals;
#[cfg(goroutines)]
pub(crate) mod pending_signals;
#[cfg(goroutines)]
pub(super) mod pin;
#[cfg(goroutines)]
pub(crate) mod remote;
#[cfg(goroutines)]
pub(super) mod setxid;
#[cfg(goroutines)]
pub(crate) mod signal_masks;
