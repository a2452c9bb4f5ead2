//! What a server keeps for a TLS connection that has served a request and fallen idle.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compat_costs::support::memory;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

/// Memory has settled once it has not fallen for so long.
const SETTLED: Duration = Duration::from_secs(4);

fn main() -> ExitCode {
    compat_costs::main(&[("idle", idle)])
}

fn settings() -> (Arc<ServerConfig>, Arc<ClientConfig>) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let certificate = identity.cert.der().clone();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[expect(deprecated, reason = "ring builds far faster than aws-lc, and the cipher is not under test")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(ring.clone()).with_safe_default_protocol_versions().unwrap();
    let client = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions().unwrap();
    let server = server.with_no_client_auth().with_single_cert(vec![certificate], key).unwrap();
    (Arc::new(server), Arc::new(client.with_root_certificates(roots).with_no_client_auth()))
}

/// Inlined, its temporary copies of the connection would stay in the handler's frame, and cost that a page.
#[inline(never)]
fn wrap(settings: Arc<ServerConfig>, socket: UnixStream) -> BufReader<StreamOwned<ServerConnection, UnixStream>> {
    BufReader::with_capacity(4096, StreamOwned::new(ServerConnection::new(settings).unwrap(), socket))
}

fn serve(settings: Arc<ServerConfig>, socket: UnixStream) {
    let mut reader = wrap(settings, socket);
    let mut line = String::new();
    while reader.read_line(&mut line).is_ok_and(|length| length > 0) {
        reader.get_mut().write_all(line.to_uppercase().as_bytes()).unwrap();
        line.clear();
    }
}

/// Makes a request of a new handler. Only the client's socket is kept, which costs the process no memory.
fn connect(server: &Arc<ServerConfig>, client: &Arc<ClientConfig>) -> UnixStream {
    let (near, far) = UnixStream::pair().unwrap();
    let server = server.clone();
    gosched::go(move || serve(server, far));
    let connection = ClientConnection::new(client.clone(), "localhost".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, near);
    stream.write_all(b"hello\n").unwrap();
    let mut reply = String::new();
    stream.read_line(&mut reply).unwrap();
    assert_eq!(reply, "HELLO\n");
    stream.sock
}

fn settled_memory() -> usize {
    let mut least = memory();
    let mut since = Instant::now();
    while since.elapsed() < SETTLED {
        gosched::sleep(SETTLED / 8);
        if memory() < least {
            least = memory();
            since = Instant::now();
        }
    }
    least
}

fn idle(count: usize) {
    let (server, client) = settings();
    let open = |count| -> Vec<_> { (0..count).map(|_| connect(&server, &client)).collect() };
    // These bring in the code, and what the process needs only once.
    let _first = open(20);
    let before = settled_memory();
    let _sockets = open(count);
    println!("bytes_each_at_first {}", (memory() - before) / count);
    println!("bytes_each {}", (settled_memory() - before) / count);
}
