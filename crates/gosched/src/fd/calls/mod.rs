//! What is particular to each family of calls: how to try it without blocking, and how to finish it.
//!
//! A function that a hook calls returns the system call's raw result, or None to leave the call to libc.
//!
//! | Module | Calls |
//! |---|---|
//! | `sockets`, `wait_all` | `recv`, `send` and their kin |
//! | `connections`, `accept_lock` | `accept` and `connect` |
//! | `read_write` | `read` and `write`, on any kind of descriptor |
//! | `splice` | `sendfile` and `splice` |
//! | `poll` | `poll`, `select` and `epoll_wait` |
//! | `exits` | `waitpid`, `waitid` and `pthread_join` |

mod accept_lock;
pub(crate) mod connections;
pub(crate) mod exits;
pub(crate) mod poll;
pub(crate) mod read_write;
pub(crate) mod sockets;
pub(crate) mod splice;
mod wait_all;
