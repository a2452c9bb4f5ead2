//! Each client under `Context::interrupt`, stalled at many points of a request.

mod proxy;
mod sweep;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use diesel::r2d2::ConnectionManager;
use diesel::sql_types::Text;
use diesel::{Connection, IntoSql, PgConnection, RunQueryDsl};
use gosched::context::Context;
use gosched::go;
use postgres::NoTls;
use r2d2::{ManageConnection, Pool};
use r2d2_postgres::PostgresConnectionManager;
use rustls::{ServerConnection, StreamOwned};
use tungstenite::Message;

use self::proxy::{Direction, Point, Proxy};
use self::sweep::{Afterwards, Client, EndedBy, Request, Result, Subject};
use crate::support::{isolated, ms, procs};

/// A server that `.ci/compat` has started.
#[derive(Clone)]
struct Database {
    url: String,
    address: SocketAddr,
}

impl Database {
    fn of(variable: &str, parameters: &str) -> Database {
        let url = crate::databases::server(variable) + parameters;
        let address = url.split(['@', '/']).find_map(|part| part.parse().ok()).unwrap();
        Database { url, address }
    }

    fn postgres() -> Database {
        Database::of("COMPAT_POSTGRES_URL", "?sslmode=disable")
    }

    fn url_through(&self, proxy: SocketAddr) -> String {
        self.url.replace(&self.address.to_string(), &proxy.to_string())
    }
}

type Echo<C> = fn(&mut C, &str) -> Result<String>;

/// A client that connects at its first request, and then keeps that connection whatever becomes of it.
fn one_connection<C: 'static>(
    server: SocketAddr,
    connect: impl Fn(SocketAddr) -> Result<C> + Clone + Sync + 'static,
    echo: Echo<C>,
) -> Subject {
    let client = move |address| -> Client {
        let connect = connect.clone();
        let mut kept = None;
        Box::new(move |request, text| {
            request.interrupt(|| match &mut kept {
                Some(connection) => echo(connection, text),
                None => echo(kept.insert(connect(address)?), text),
            })
        })
    };
    let ended_by = EndedBy::CancellationOrDeadline;
    Subject { server, client: Box::new(client), ended_by, afterwards: Afterwards::MayFail }
}

/// When a request takes its connection from an `r2d2` pool, which first tests it with a query.
#[derive(Clone, Copy)]
enum CheckOut {
    BeforeInterrupt,
    InsideInterrupt,
}

fn pooled<M: ManageConnection>(manager: fn(String) -> M, echo: Echo<M::Connection>, check_out: CheckOut) -> Subject {
    let database = Database::postgres();
    let server = database.address;
    let client = move |address| -> Client {
        // With no lifetimes, the pool's threads end when it does.
        let settings = Pool::builder().max_size(1).max_lifetime(None).idle_timeout(None);
        let pool = settings.build(manager(database.url_through(address))).unwrap();
        Box::new(move |request, text| match check_out {
            CheckOut::BeforeInterrupt => {
                let mut connection = pool.get()?;
                request.interrupt(|| echo(&mut connection, text))
            }
            CheckOut::InsideInterrupt => request.interrupt(|| echo(&mut *pool.get_timeout(request.time_left())?, text)),
        })
    };
    let ended_by = match check_out {
        CheckOut::BeforeInterrupt => EndedBy::CancellationOrDeadline,
        CheckOut::InsideInterrupt => EndedBy::DeadlineOnly,
    };
    Subject { server, client: Box::new(client), ended_by, afterwards: Afterwards::MustSucceed }
}

fn echo_by_postgres(client: &mut postgres::Client, text: &str) -> Result<String> {
    Ok(client.query_one("SELECT $1::text", &[&text])?.try_get(0)?)
}

fn echo_by_diesel(connection: &mut PgConnection, text: &str) -> Result<String> {
    Ok(diesel::select(text.into_sql::<Text>()).get_result(connection)?)
}

fn postgres_manager(url: String) -> PostgresConnectionManager<NoTls> {
    PostgresConnectionManager::new(url.parse().unwrap(), NoTls)
}

/// Serves each connection on a goroutine. A client that hangs up is no fault.
fn serve(handle: impl Fn(TcpStream) -> Result<()> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let handle = Arc::new(handle);
    go(move || {
        for socket in listener.incoming() {
            let socket = socket.unwrap();
            socket.set_nodelay(true).unwrap();
            let handle = handle.clone();
            go(move || drop(handle(socket)));
        }
    });
    address
}

/// Answers each HTTP request on a connection with its own body.
fn echo_bodies(stream: impl Read + Write) -> Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut len = 0;
        let mut line = String::new();
        while line != "\r\n" {
            line.clear();
            if stream.read_line(&mut line)? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
                len = value.trim().parse()?;
            }
        }
        let mut body = vec![0; len];
        stream.read_exact(&mut body)?;
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {len}\r\n\r\n");
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
        stream.get_mut().flush()?;
    }
}

fn ureq_agent(server: SocketAddr, scheme: &'static str, tls: ureq::tls::TlsConfig) -> Subject {
    let client = move |address| -> Client {
        let agent = ureq::Agent::config_builder().proxy(None).tls_config(tls.clone()).build().new_agent();
        let url = format!("{scheme}://{address}");
        Box::new(move |request, text| {
            request.interrupt(|| Ok(agent.post(&url).send(text)?.body_mut().read_to_string()?))
        })
    };
    let ended_by = EndedBy::CancellationOrDeadline;
    Subject { server, client: Box::new(client), ended_by, afterwards: Afterwards::MustSucceed }
}

fn reqwest_client(address: SocketAddr) -> Client {
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    Box::new(move |request, text| {
        let post = client.post(format!("http://{address}")).body(text.to_owned());
        request.interrupt(|| Ok(post.timeout(request.time_left()).send()?.text()?))
    })
}

#[test]
fn redis() {
    isolated(procs(2), || {
        let database = Database::of("COMPAT_REDIS_URL", "");
        let server = database.address;
        let connect = move |address| Ok(redis::Client::open(database.url_through(address))?.get_connection()?);
        one_connection(server, connect, |connection, text| Ok(redis::cmd("ECHO").arg(text).query(connection)?)).sweep();
    });
}

#[test]
fn postgres() {
    isolated(procs(2), || {
        let database = Database::postgres();
        let server = database.address;
        let connect = move |address| Ok(postgres::Client::connect(&database.url_through(address), NoTls)?);
        one_connection(server, connect, echo_by_postgres).sweep();
    });
}

#[test]
fn postgres_from_r2d2() {
    isolated(procs(2), || pooled(postgres_manager, echo_by_postgres, CheckOut::BeforeInterrupt).sweep());
}

#[test]
fn postgres_with_r2d2s_check_out() {
    isolated(procs(2), || pooled(postgres_manager, echo_by_postgres, CheckOut::InsideInterrupt).sweep());
}

#[test]
fn diesel() {
    isolated(procs(2), || {
        let database = Database::postgres();
        let server = database.address;
        let connect = move |address| Ok(PgConnection::establish(&database.url_through(address))?);
        one_connection(server, connect, echo_by_diesel).sweep();
    });
}

#[test]
fn diesel_in_a_transaction_from_r2d2() {
    isolated(procs(2), || {
        let echo: Echo<PgConnection> = |connection, text| connection.transaction(|inside| echo_by_diesel(inside, text));
        pooled(ConnectionManager::<PgConnection>::new, echo, CheckOut::BeforeInterrupt).sweep();
    });
}

#[test]
fn ureq() {
    isolated(procs(2), || ureq_agent(serve(echo_bodies), "http", Default::default()).sweep());
}

#[test]
fn ureq_over_rustls() {
    isolated(procs(2), || {
        let (server, client) = crate::web::tls_settings();
        let address =
            serve(move |socket| echo_bodies(StreamOwned::new(ServerConnection::new(server.clone())?, socket)));
        ureq_agent(address, "https", client).sweep();
    });
}

#[test]
fn tungstenite() {
    isolated(procs(2), || {
        let server = serve(|socket| {
            let mut socket = tungstenite::accept(socket)?;
            loop {
                let message = socket.read()?;
                socket.send(message)?;
            }
        });
        let connect = |address| Ok(tungstenite::connect(format!("ws://{address}"))?.0);
        let subject = one_connection(server, connect, |socket, text| {
            socket.send(Message::text(text))?;
            Ok(socket.read()?.into_text()?.to_string())
        });
        subject.sweep();
    });
}

/// Its sockets belong to a thread of its own, so it needs its own timeout.
#[test]
fn reqwest_with_the_time_that_is_left() {
    isolated(procs(2), || {
        let client = Box::new(reqwest_client);
        let server = serve(echo_bodies);
        Subject { server, client, ended_by: EndedBy::DeadlineOnly, afterwards: Afterwards::MustSucceed }.sweep();
    });
}

#[test]
fn reqwest_finishes_a_cancelled_request_unharmed() {
    isolated(procs(2), || {
        let proxy = Proxy::start(serve(echo_bodies));
        let (context, cancel) = Context::background().with_cancel();
        let mut client = reqwest_client(proxy.address);
        gosched::scope(|s| {
            s.go(|| {
                proxy.wait_for_stall();
                cancel.cancel();
                gosched::sleep(ms(100));
                proxy.release();
            });
            let point = Some(Point { direction: Direction::ToClient, after_bytes: 10 });
            let request = Request { context, proxy: &proxy, point };
            for text in ["alice", "bob"] {
                assert_eq!(client(&request, text).unwrap(), text);
            }
        });
    });
}
