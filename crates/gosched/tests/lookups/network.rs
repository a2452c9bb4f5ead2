//! A private network and mount namespace, whose only name server is a mock on loopback.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};

use crate::support::{Child, is_child, procs};

/// No lookup gives up before its test does.
pub const PATIENT: &str = "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n";

const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n127.0.0.9 listed.test Alias # 127.0.0.10 unlisted\n";

/// Runs `f` as a main goroutine in a process with namespaces of its own. It must be the whole of its test.
pub fn in_private_network(f: fn(&NameServer)) {
    on_back_end("goroutines", f);
}

pub fn on_back_end(backend: &str, f: fn(&NameServer)) {
    if !is_child() {
        let mut probe = Command::new("true");
        enter_namespaces(&mut probe);
        if let Err(error) = probe.status() {
            return eprintln!("skipped, since this machine gives out no namespaces: {error}");
        }
    }
    let child = Child::new().env("GOSCHED_BACKEND", backend).prepare(enter_namespaces);
    let output = child.run(|| {
        mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE);
        // A caching daemon would pass questions on from outside the namespace.
        if std::fs::exists("/var/run/nscd").unwrap() {
            mount(c"tmpfs", c"/var/run/nscd", 0);
        }
        replace_file(c"/etc/resolv.conf", PATIENT);
        replace_file(c"/etc/nsswitch.conf", "hosts: files dns\nservices: files\n");
        replace_file(c"/etc/hosts", HOSTS);
        start_loopback();
        let server = NameServer::start("127.0.0.1:53", 7);
        procs(2).build().unwrap().run(move || f(&server));
    });
    output.assert_success();
}

fn enter_namespaces(command: &mut Command) {
    let root_is_us = format!("0 {} 1", rustix::process::geteuid().as_raw());
    let enter = move || {
        if unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWNS) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let map = rustix::fs::open(c"/proc/self/uid_map", OFlags::WRONLY, Mode::empty())?;
        rustix::io::write(map, root_is_us.as_bytes())?;
        Ok(())
    };
    for variable in ["RES_OPTIONS", "LOCALDOMAIN", "HOSTALIASES"] {
        command.env_remove(variable);
    }
    unsafe { command.pre_exec(enter) };
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) {
    let result = unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, null()) };
    assert_eq!(result, 0, "mounting {target:?}: {}", io::Error::last_os_error());
}

/// Hides a file behind another, in the caller's mount namespace.
pub fn replace_file(path: &CStr, contents: &str) {
    // An earlier replacement has been deleted, and nothing can be mounted on it.
    unsafe { libc::umount(path.as_ptr()) };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(contents.as_bytes()).unwrap();
    mount(&CString::new(file.path().as_os_str().as_bytes()).unwrap(), path, libc::MS_BIND);
}

fn start_loopback() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    assert_eq!(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) }, 0);
}

/// What it does with a name depends on how that begins:
///
/// | Start | Reply |
/// |---|---|
/// | `held` | Addresses, but not before [`release`](Self::release) |
/// | `lost` | Addresses if the question comes after `release`, and otherwise none ever |
/// | `missing` | No such name |
/// | `broken` | A failure of the server's |
/// | Anything else | Two IPv4 addresses, or for a reverse question `reverse.test` |
///
/// A reverse question about 127.0.0.99 is held.
#[derive(Clone)]
pub struct NameServer(Arc<Shared>);

struct Shared {
    socket: UdpSocket,
    /// The last byte of the first address in a reply.
    mark: u8,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_released: bool,
    held: Vec<(Vec<u8>, SocketAddr)>,
    /// The name in each question for IPv4 addresses or for a name. One that is sent again counts once.
    asked: HashSet<(String, SocketAddr, [u8; 2])>,
}

const TYPE_A: u8 = 1;
const TYPE_PTR: u8 = 12;

impl NameServer {
    pub fn start(address: &str, mark: u8) -> NameServer {
        let socket = UdpSocket::bind(address).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 1 << 20).unwrap();
        let server = NameServer(Arc::new(Shared { socket, mark, state: Mutex::default() }));
        let shared = server.0.clone();
        std::thread::spawn(move || {
            loop {
                let mut packet = [0; 512];
                let (len, client) = shared.socket.recv_from(&mut packet).unwrap();
                shared.handle(&packet[..len], client);
            }
        });
        server
    }

    pub fn port(&self) -> u16 {
        self.0.socket.local_addr().unwrap().port()
    }

    /// How many lookups have asked about a name that begins with `prefix`.
    pub fn questions(&self, prefix: &str) -> usize {
        self.0.state.lock().unwrap().asked.iter().filter(|(name, ..)| name.starts_with(prefix)).count()
    }

    /// How many sockets questions have come from.
    pub fn sockets(&self) -> usize {
        let state = self.0.state.lock().unwrap();
        state.asked.iter().map(|(_, client, _)| client).collect::<HashSet<_>>().len()
    }

    pub fn release(&self) {
        let mut state = self.0.state.lock().unwrap();
        state.is_released = true;
        for (reply, client) in state.held.drain(..) {
            self.0.socket.send_to(&reply, client).unwrap();
        }
    }
}

impl Shared {
    fn handle(&self, packet: &[u8], client: SocketAddr) {
        let mut labels = Vec::new();
        let mut end = 12;
        while packet[end] != 0 {
            labels.push(String::from_utf8_lossy(&packet[end + 1..][..packet[end].into()]));
            end += 1 + usize::from(packet[end]);
        }
        let name = labels.join(".");
        let kind = packet[end + 2];
        let reply = self.reply(&packet[..end + 5], &name, kind);
        let mut state = self.state.lock().unwrap();
        if kind == TYPE_A || kind == TYPE_PTR {
            state.asked.insert((name.clone(), client, [packet[0], packet[1]]));
        }
        if !state.is_released && (name.starts_with("held") || name.starts_with("99.")) {
            state.held.push((reply, client));
        } else if state.is_released || !name.starts_with("lost") {
            self.socket.send_to(&reply, client).unwrap();
        }
    }

    fn reply(&self, question: &[u8], name: &str, kind: u8) -> Vec<u8> {
        let (status, records) = match kind {
            _ if name.starts_with("missing") => (3, vec![]),
            _ if name.starts_with("broken") => (2, vec![]),
            TYPE_A => (0, vec![vec![127, 0, 0, self.mark], vec![127, 0, 1, self.mark]]),
            TYPE_PTR => (0, vec![b"\x07reverse\x04test\0".to_vec()]),
            _ => (0, vec![]),
        };
        let mut reply = question.to_vec();
        reply[2..12].copy_from_slice(&[0x81, 0x80 | status, 0, 1, 0, records.len() as u8, 0, 0, 0, 0]);
        for record in records {
            reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, record.len() as u8]);
            reply.extend(record);
        }
        reply
    }
}
