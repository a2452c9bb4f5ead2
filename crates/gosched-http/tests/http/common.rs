//! A server that runs for the length of a test, and a client that sends exactly the bytes that it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use gosched::JoinHandle;
use gosched::chan::{self, Receiver, Sender};
use gosched::context::{Cancel, Context};
use gosched_http::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use gosched_http::{Body, Request, RequestExt, Response, Server, Tls};

use crate::support::{on_both_back_ends, procs};

/// It must be the whole of its test.
pub fn test(f: fn()) {
    on_both_back_ends(procs(2), f);
}

pub fn server() -> Server {
    Server::bind("127.0.0.1:0").unwrap()
}

pub struct Running {
    pub addr: SocketAddr,
    pub cancel: Cancel,
    pub serving: JoinHandle<io::Result<()>>,
}

pub fn start(server: Server, handler: impl Fn(Request) -> Response + Send + Sync + 'static) -> Running {
    start_with(server, |server, ctx| server.serve(ctx, handler))
}

pub fn start_with(server: Server, serve: impl FnOnce(Server, &Context) -> io::Result<()> + Send + 'static) -> Running {
    let addr = server.local_addr().unwrap();
    let (ctx, cancel) = Context::background().with_cancel();
    Running { addr, cancel, serving: gosched::go(move || serve(server, &ctx)) }
}

impl Running {
    pub fn connect(&self) -> Client {
        Client(BufReader::new(TcpStream::connect(self.addr).unwrap()))
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.addr)
    }

    pub fn stop(self) {
        self.cancel.cancel();
        self.serving.join().unwrap().unwrap();
    }
}

pub fn text(body: impl Into<Body>) -> Response {
    Response::new(body.into())
}

pub fn say_path(request: Request) -> Response {
    text(request.uri().path().to_owned())
}

/// A handler that hands the context of each request for `/wait` to the test, and answers once the test lets it. Other
/// paths are answered at once.
pub fn waiting() -> (impl Fn(Request) -> Response + Send + Sync, Receiver<Context>, Sender<()>) {
    let (announce, contexts) = chan::unbounded();
    let (release, released) = chan::unbounded();
    let handler = move |request: Request| {
        if request.uri().path() == "/wait" {
            announce.send(request.context()).unwrap();
            let _ = released.recv();
        }
        say_path(request)
    };
    (handler, contexts, release)
}

pub fn wait_for_end(ctx: &Context) {
    assert!(ctx.done().recv().is_err());
}

/// Bytes in which any loss or swap shows.
pub fn pattern(length: usize) -> Vec<u8> {
    let period = Vec::from_iter(0..251);
    period.repeat(length / period.len() + 1)[..length].to_vec()
}

pub struct Client<S = TcpStream>(pub BufReader<S>);

pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn ask(&mut self, path: &str) -> &mut Self {
        self.send(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"))
    }

    pub fn get(&mut self, path: &str) -> Reply {
        self.ask(path).reply()
    }

    pub fn head(&mut self) -> Reply {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "the connection closed after {head:?}");
        }
        Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: String::new() }
    }

    /// A response that has a length.
    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        let length = reply.head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect(&reply.head);
        let mut body = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        reply.body = String::from_utf8(body).unwrap();
        reply
    }

    /// Reads until what has been read ends with `ending`.
    pub fn read_through(&mut self, ending: &str) -> String {
        let mut seen = Vec::new();
        while !seen.ends_with(ending.as_bytes()) {
            let count = self.0.read_until(*ending.as_bytes().last().unwrap(), &mut seen).unwrap();
            assert_ne!(count, 0, "the connection closed after {:?}", String::from_utf8_lossy(&seen));
        }
        String::from_utf8(seen).unwrap()
    }

    /// All that comes until the connection ends, or how it broke.
    pub fn rest(&mut self) -> Result<String, io::ErrorKind> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).map_err(|error| error.kind())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.rest().as_deref(), Ok(""));
    }
}

pub type Secure = StreamOwned<ClientConnection, TcpStream>;

/// A new certificate for `localhost`.
pub struct Identity(pub rcgen::CertifiedKey<rcgen::KeyPair>);

impl Identity {
    pub fn new() -> Identity {
        Identity(rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap())
    }

    pub fn tls(&self) -> Tls {
        Tls::from_pem(self.0.cert.pem(), self.0.signing_key.serialize_pem()).unwrap()
    }

    pub fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.cert.der().clone()).unwrap();
        roots
    }

    pub fn client_config(&self) -> ClientConfig {
        ClientConfig::builder().with_root_certificates(self.roots()).with_no_client_auth()
    }

    pub fn connect(&self, running: &Running) -> Client<Secure> {
        connect_securely(self.client_config(), running)
    }
}

pub fn connect_securely(config: ClientConfig, running: &Running) -> Client<Secure> {
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    Client(BufReader::new(StreamOwned::new(session, TcpStream::connect(running.addr).unwrap())))
}
