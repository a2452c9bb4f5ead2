//! `ureq`, `rustls`, `reqwest` and `tungstenite`, against servers on goroutines in the same process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Barrier};

use gosched::go;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::Message;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::support::procs;
use crate::{FEW_THREADS, at_once, preempted, within_threads};

/// Serves `clients` connections on loopback. They share a barrier, so as to answer only when all are waiting.
pub fn serve(clients: usize, handle: impl Fn(TcpStream, &Barrier) + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // std asks for a queue of 128, and a client that finds it full waits a second.
    rustix::net::listen(&listener, clients as i32).unwrap();
    let (address, everyone) = (listener.local_addr().unwrap(), Barrier::new(clients));
    go(move || at_once(clients, |_| handle(listener.accept().unwrap().0, &everyone)));
    address
}

/// Answers one HTTP request with its own path.
pub fn echo_path(mut stream: impl Read + Write, everyone: &Barrier) {
    let head: Vec<_> = BufReader::new(&mut stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
    let path = head[0].split(' ').nth(1).unwrap();
    everyone.wait();
    let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{path}", path.len());
    stream.write_all(response.as_bytes()).unwrap();
}

fn fetch_paths(clients: usize, origin: &str, get: impl Fn(String) -> String + Sync) {
    at_once(clients, |number| assert_eq!(get(format!("{origin}/{number}")), format!("/{number}")));
}

fn get(agent: &ureq::Agent, url: String) -> String {
    agent.get(url).call().unwrap().body_mut().read_to_string().unwrap()
}

/// Settings for a server on loopback, and for a client that trusts it.
pub fn tls_settings() -> (Arc<ServerConfig>, TlsConfig) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (identity.cert.der(), PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into()));
    #[expect(deprecated, reason = "ring builds far faster than aws-lc, and the cipher is not under test")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(ring.clone()).with_safe_default_protocol_versions().unwrap();
    let server = Arc::new(server.with_no_client_auth().with_single_cert(vec![certificate.clone()], key).unwrap());
    let roots = RootCerts::new_with_certs(&[Certificate::from_der(certificate).to_owned()]);
    (server, TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(ring).build())
}

fn three_hundred_handshakes() {
    let (server, tls) = tls_settings();
    let address = serve(300, move |socket, everyone| {
        echo_path(StreamOwned::new(ServerConnection::new(server.clone()).unwrap(), socket), everyone);
    });
    let agent = ureq::Agent::config_builder().proxy(None).tls_config(tls).build().new_agent();
    fetch_paths(300, &format!("https://{address}"), |url| get(&agent, url));
}

#[test]
fn a_thousand_ureq_requests_wait_together() {
    within_threads(FEW_THREADS, procs(2), || {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        fetch_paths(1000, &format!("http://{}", serve(1000, echo_path)), |url| get(&agent, url));
    });
}

#[test]
fn ureq_timeouts_fire() {
    within_threads(FEW_THREADS, procs(1), || {
        let address = serve(100, |mut socket, _| drop(socket.read_to_end(&mut Vec::new())));
        let patience = Some(crate::support::ms(200));
        let settings = ureq::Agent::config_builder().proxy(None).timeout_recv_response(patience);
        let agent = settings.timeout_connect(Some(crate::support::TIME_LIMIT)).build().new_agent();
        at_once(100, |_| {
            let error = agent.get(format!("http://{address}")).call().unwrap_err();
            assert!(matches!(error, ureq::Error::Timeout(ureq::Timeout::RecvResponse)), "{error}");
        });
    });
}

#[test]
fn three_hundred_ureq_requests_over_rustls_wait_together() {
    within_threads(FEW_THREADS, procs(2), three_hundred_handshakes);
}

#[test]
fn rustls_handshakes_under_preemption_never_deadlock() {
    (0..10).for_each(|_| within_threads(50, preempted(), three_hundred_handshakes));
}

#[test]
fn five_hundred_reqwest_requests_wait_together() {
    within_threads(FEW_THREADS, procs(2), || {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let origin = format!("http://{}", serve(500, echo_path));
        fetch_paths(500, &origin, |url| client.get(url).send().unwrap().text().unwrap());
    });
}

#[test]
fn five_hundred_websockets_echo_together() {
    within_threads(FEW_THREADS, procs(2), || {
        let address = serve(500, |socket, everyone| {
            let mut socket = tungstenite::accept(socket).unwrap();
            everyone.wait();
            while let message @ Message::Binary(_) = socket.read().unwrap() {
                socket.send(message).unwrap();
            }
        });
        at_once(500, |number| {
            let (mut socket, _) = tungstenite::connect(format!("ws://{address}")).unwrap();
            // The largest is more than a socket's buffers hold.
            for bytes in [1, 1000, if number == 0 { 8 << 20 } else { 10_000 }] {
                let message = Message::binary(vec![number as u8; bytes]);
                socket.send(message.clone()).unwrap();
                assert!(socket.read().unwrap() == message);
            }
            socket.close(None).unwrap();
        });
    });
}
