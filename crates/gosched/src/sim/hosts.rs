//! Hosts, and what a test can do to the network between them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::network;
use crate::JoinHandle;

/// A machine in the running simulation, whose name resolves to its address.
///
/// Each has its own ports and loopback. The closure of a run is on a host called
/// `sim-main`. Hosts share everything else that a process has, such as memory and files.
///
/// ```
/// use std::io::{Read, Write};
/// use std::net::{TcpListener, TcpStream};
///
/// gosched::sim::explore(0..100, || {
///     gosched::sim::Host::new("greeter").go(|| {
///         let (mut client, _) = TcpListener::bind("0.0.0.0:79").unwrap().accept().unwrap();
///         client.write_all(b"hello").unwrap();
///     });
///     gosched::sim::settle(); // It is listening now.
///
///     let mut greeting = String::new();
///     TcpStream::connect("greeter:79").unwrap().read_to_string(&mut greeting).unwrap();
///     assert_eq!(greeting, "hello");
/// });
/// ```
///
/// # Panics
/// Whatever acts on a host panics outside the run that made it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Host {
    pub(super) name: Arc<str>,
    pub(super) address: Ipv4Addr,
    /// The id of its run's kernel.
    pub(super) run: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Partition,
    Heal,
    Reset,
}

#[track_caller]
fn expect_simulated<T>(result: Option<T>, function: &str) -> T {
    let Some(result) = result else { panic!("gosched: `sim::{function}` is for the goroutines of a simulation") };
    result
}

impl Host {
    /// Adds a host. Its name ignores case, as in DNS.
    ///
    /// # Panics
    /// Outside a simulation, if the run has a host of this name, and if the name is `localhost`, an address, or not one word.
    #[track_caller]
    pub fn new(name: &str) -> Host {
        match expect_simulated(network::add_host(name), "Host::new") {
            Ok(host) => host,
            Err(why) => panic!("gosched: cannot make a host called {name:?}, since {why}"),
        }
    }

    /// The host that the caller is on.
    ///
    /// # Panics
    /// Outside a simulation.
    #[track_caller]
    pub fn current() -> Host {
        expect_simulated(network::current_host(), "Host::current")
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Hosts get the addresses from `10.0.0.1` upwards, in the order in which they were made.
    pub fn address(&self) -> IpAddr {
        self.address.into()
    }

    /// Starts `f` here. What it spawns stays here, threads included. A host that has [crashed](Self::crash) restarts,
    /// unless the caller is one of the goroutines that crashed with it.
    #[track_caller]
    pub fn go<T: Send + 'static>(&self, f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let _there = self.expect_own_run(network::boot(self), "Host::go");
        crate::go(f)
    }

    /// Cuts the host off as a crash would: its peers are told nothing, and the data that it has sent and that has yet to arrive
    /// is lost.
    ///
    /// Its ports are free, and it answers nobody until [`go`](Self::go) restarts it. It then resets the connections that it
    /// has forgotten, when their peers next send.
    ///
    /// Rust cannot stop a goroutine by force, so those that were on it run on. Their TCP and UDP calls fail for ever, `accept`
    /// with `EINVAL` and the rest with `ENETDOWN`, and their later waits time out only within ten minutes of the crash.
    /// They may panic or never end without failing the run. One that never ends keeps its memory and its locks.
    #[track_caller]
    #[doc(alias = "bounce", alias = "kill")]
    pub fn crash(&self) {
        self.expect_own_run(network::crash(self), "Host::crash");
    }

    #[track_caller]
    fn expect_own_run<T>(&self, result: Option<T>, function: &str) -> T {
        let Some(result) = result else {
            panic!("gosched: `sim::{function}` is for the goroutines of the run that made the host {:?}", self.name)
        };
        result
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("name", &self.name).field("address", &self.address).finish()
    }
}

#[track_caller]
fn between(a: &Host, b: &Host, fault: Fault, function: &str) {
    for host in [a, b] {
        host.expect_own_run(network::has(host).then_some(()), function);
    }
    assert!(
        a != b || fault == Fault::Reset,
        "gosched: `sim::{function}` needs two hosts, and was given {:?} twice",
        a.name
    );
    network::apply(fault, a, b);
}

/// Lets nothing pass between two hosts, until [`heal`].
///
/// Datagrams are lost. Streams stall, and keep what they were given. A `connect` waits, for up to the 127 seconds of Linux.
///
/// ```
/// use gosched::sim::{self, Host};
/// use std::net::{TcpListener, TcpStream};
/// use std::time::Duration;
///
/// sim::run(1, || {
///     let server = Host::new("server");
///     let listener = server.go(|| TcpListener::bind("0.0.0.0:80")).join().unwrap().unwrap();
///     let connect = || TcpStream::connect_timeout(&(server.address(), 80).into(), Duration::from_secs(5));
///
///     sim::partition(&Host::current(), &server);
///     assert!(connect().is_err());
///     sim::heal(&Host::current(), &server);
///     let client = connect().unwrap();
///     // The one that was given up never arrives.
///     assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
/// });
/// ```
///
/// # Panics
/// Outside the run that made them, and if they are the same host.
#[track_caller]
pub fn partition(a: &Host, b: &Host) {
    between(a, b, Fault::Partition, "partition");
}

/// Ends a [`partition`], if there is one. What streams were holding then arrives, in order.
///
/// # Panics
/// As [`partition`] does.
#[track_caller]
#[doc(alias = "repair")]
pub fn heal(a: &Host, b: &Host) {
    between(a, b, Fault::Heal, "heal");
}

/// Resets every TCP connection between two hosts, at both ends at once, as a firewall might. What has yet to arrive is lost.
///
/// Given one host twice, it resets the connections within that host.
///
/// # Panics
/// Outside the run that made them.
#[track_caller]
pub fn reset(a: &Host, b: &Host) {
    between(a, b, Fault::Reset, "reset");
}

/// Adds a line to the run's network events, which a failure shows and [`twice`](super::Builder::twice) compares. Outside a
/// simulation it does nothing.
pub fn note(text: impl fmt::Display) {
    if crate::is_simulated() {
        network::note(text.to_string());
    }
}
