//! Running a scenario on a plain thread, on goroutines and in simulations, and comparing what they saw.

use std::fmt::Debug;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::thread;

use crate::support::{Child, limited, ms, procs, threads};

/// How many goroutines run a scenario at once. If each held a thread there would be as many threads.
const COPIES: usize = 32;

/// Declares tests whose body must give the same value on goroutines as on a thread. Those that `park` must also do
/// so without a thread each. All must give that value in simulations too, unless `#[needs = ".."]` says what those lack.
macro_rules! scenarios {
    ($($(#[needs = $lack:literal])? $how:ident fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() {
            crate::oracle::$how(|| $body, &[$($lack)?]);
        }
    )*};
}

pub fn parks<T: PartialEq + Debug + Send + 'static>(scenario: fn() -> T, needs: &[&str]) {
    let in_child = || {
        let expected = limited(scenario);
        agrees_in_simulations(scenario, &expected, needs);
        procs(1).build().unwrap().run(move || {
            let before = threads();
            let copies: Vec<_> = (0..COPIES).map(|_| gosched::go(move || (scenario(), threads()))).collect();
            for copy in copies {
                let (seen, threads) = copy.join().unwrap();
                assert_eq!(seen, expected, "on a goroutine, and on a thread");
                assert!(threads < before + COPIES / 2, "{threads} threads, up from {before}");
            }
        });
    };
    Child::new().env("GOSCHED_BACKEND", "goroutines").run(in_child).assert_success();
}

pub fn agrees<T: PartialEq + Debug + Send + 'static>(scenario: fn() -> T, needs: &[&str]) {
    let in_child = || {
        let expected = limited(scenario);
        agrees_in_simulations(scenario, &expected, needs);
        assert_eq!(procs(2).build().unwrap().run(scenario), expected, "on a goroutine, and on a thread");
    };
    Child::new().run(in_child).assert_success();
}

pub fn agrees_in_simulations<T: PartialEq + Debug + Send + 'static>(scenario: fn() -> T, expected: &T, needs: &[&str]) {
    for seed in (0..8).filter(|_| needs.is_empty()) {
        if let Some(seen) = simulated(seed, scenario) {
            assert_eq!(seen, *expected, "in a simulation with seed {seed}, and on a thread");
        }
    }
}

/// What `f` gives in a simulation, if this build can make one.
#[cfg(feature = "sim")]
pub fn simulated<T: Send + 'static>(seed: u64, f: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let and_let_the_rest_end = || (f(), thread::sleep(ms(60_000))).0;
    // A real read may be cut short too, but on loopback it never is.
    let settings = gosched::sim::Builder::new().short_reads(0.0).patience(crate::support::TIME_LIMIT);
    (gosched::backend() == gosched::Backend::Goroutines).then(|| settings.run(seed, and_let_the_rest_end))
}

#[cfg(not(feature = "sim"))]
pub fn simulated<T>(_seed: u64, _f: impl FnOnce() -> T) -> Option<T> {
    None
}

/// Runs `f` beside the caller, as whatever the caller is. Calling the result waits for it.
pub fn beside<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> Box<dyn FnOnce() -> T + Send> {
    if gosched::id().is_some() {
        let goroutine = gosched::go(f);
        Box::new(|| goroutine.join().unwrap())
    } else {
        let thread = thread::spawn(f);
        Box::new(|| thread.join().unwrap())
    }
}

/// One on a busy disk would hold a thread for each goroutine that changed it.
pub fn directory_in_memory() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

/// Gives others time to block.
pub fn pause() {
    thread::sleep(ms(40));
}

/// As [`beside`], after a [`pause`].
pub fn later<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> Box<dyn FnOnce() -> T + Send> {
    beside(|| {
        pause();
        f()
    })
}

/// A libc call's result, and `errno` after it, which a call that succeeds must leave alone.
pub fn outcome<T: TryInto<i64, Error: Debug>>(call: impl FnOnce() -> T) -> (i64, i32) {
    unsafe { *libc::__errno_location() = libc::EDOM };
    let result = call();
    (result.try_into().unwrap(), unsafe { *libc::__errno_location() })
}

/// The [`outcome`] of a call that fills a buffer of `len` bytes, and the bytes that it gave.
pub fn receiving(len: usize, call: impl FnOnce(*mut libc::c_void) -> isize) -> ((i64, i32), Vec<u8>) {
    let mut bytes = vec![0u8; len];
    let result = outcome(|| call(bytes.as_mut_ptr().cast()));
    bytes.truncate(result.0.max(0) as usize);
    (result, bytes)
}

/// A result in a form that can be compared.
pub fn code<T>(result: io::Result<T>) -> Result<T, (io::ErrorKind, Option<i32>)> {
    result.map_err(|error| (error.kind(), error.raw_os_error()))
}

pub fn loopback(port: u16) -> libc::sockaddr_in {
    let sin_addr = libc::in_addr { s_addr: u32::from_ne_bytes([127, 0, 0, 1]) };
    libc::sockaddr_in { sin_family: libc::AF_INET as _, sin_port: port.to_be(), sin_addr, sin_zero: [0; 8] }
}

pub fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = listener();
    let pair = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    for end in [&pair.0, &pair.1].iter() {
        end.set_nodelay(true).unwrap();
    }
    pair
}

/// A pair that a few hundred kilobytes will fill.
pub fn narrow_tcp_pair() -> (TcpStream, TcpStream) {
    let pair = tcp_pair();
    set_option(&pair.0, libc::SO_SNDBUF, 64 << 10);
    set_option(&pair.1, libc::SO_RCVBUF, 64 << 10);
    pair
}

pub fn set_option<T>(socket: &impl AsRawFd, name: i32, value: T) {
    let value = (&raw const value).cast();
    let len = size_of::<T>() as u32;
    assert_eq!(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, len) }, 0);
}

pub fn flags(file: &impl AsRawFd) -> i32 {
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETFL) }
}

/// Bytes in which a lost, repeated or misplaced run shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(len / period.len() + 1);
    bytes.truncate(len);
    bytes
}

pub const BIG: usize = 1 << 20;

/// A [`pattern`] of [`BIG`] bytes, which the copies of a scenario share. Mapping and filling one each would hold their
/// threads, and the threads that took over would be blamed on the call under test.
pub fn big() -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(BIG));
    &BYTES
}

/// Whether `from` gives exactly these bytes, and then ends.
pub fn yields(mut from: impl io::Read, mut expected: &[u8]) -> bool {
    let mut piece = [0; 16 << 10];
    loop {
        let len = from.read(&mut piece).unwrap();
        match expected.strip_prefix(&piece[..len]) {
            Some(rest) if len > 0 => expected = rest,
            Some(rest) => return rest.is_empty(),
            None => return false,
        }
    }
}

pub fn drain(mut from: impl io::Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).unwrap();
    bytes
}
