//! The service as a child process, and a stand-in for its upstream.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tungstenite::WebSocket;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;
use ureq::{Agent, Body};

use crate::support::{TIME_LIMIT, eventually};

/// For tests in which no deadline should pass.
pub const PATIENT: &str = "--timeout-ms=600000";

pub type Answer = (u16, String);

pub struct Service {
    pub child: Child,
    pub folder: TempDir,
    pub url: String,
    pub agent: Agent,
}

pub fn command(folder: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_web_service"));
    // The environment could name a database or a proxy.
    command.env_clear().env("LISTEN", "127.0.0.1:0").current_dir(folder);
    command
}

pub fn client_settings() -> ConfigBuilder<AgentScope> {
    Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(TIME_LIMIT / 2))
}

impl Service {
    pub fn start(arguments: &[&str]) -> Service {
        let folder = tempfile::tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = command(&folder).args(arguments).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut service = Service { child, folder, url: String::new(), agent: client_settings().build().new_agent() };
        let mut line = String::new();
        BufReader::new(service.child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        service.url = line.trim().strip_prefix("Serving ").unwrap_or_else(|| panic!("{}", service.log())).into();
        service
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn get(&self, path: &str) -> Answer {
        answer(self.agent.get(format!("{}{path}", self.url)).call().unwrap())
    }

    pub fn post(&self, note: impl AsRef<[u8]>) -> Answer {
        answer(self.agent.post(format!("{}/notes", self.url)).send(note.as_ref()).unwrap())
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(TIME_LIMIT / 2)).unwrap();
        stream
    }

    /// Sends a request, and does not wait for the answer.
    pub fn ask(&self, method_and_path: &str) -> TcpStream {
        let mut stream = self.connect();
        stream.write_all(format!("{method_and_path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    pub fn join_chat<const COUNT: usize>(&self) -> [WebSocket<TcpStream>; COUNT] {
        let members = [(); COUNT].map(|()| tungstenite::client("ws://test/chat", self.connect()).unwrap().0);
        self.wait_for_metric("chat_members", COUNT);
        members
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: usize) {
        let wanted = format!("{name} {value}");
        eventually(|| self.get("/metrics").1.lines().any(|line| line == wanted));
    }

    /// Keeps the service out of its SQLite file until the result is dropped.
    pub fn lock_database(&self) -> rusqlite::Connection {
        let database = rusqlite::Connection::open(self.folder.path().join("notes.sqlite")).unwrap();
        database.execute_batch("BEGIN EXCLUSIVE").unwrap();
        database
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn answer(mut response: ureq::http::Response<Body>) -> Answer {
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// The lines of a request's or a response's head. Nothing may follow it that the caller needs.
pub fn read_head(stream: &TcpStream) -> Vec<String> {
    BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
}

/// An upstream that says only what its test tells it to.
pub struct Upstream(TcpListener);

impl Upstream {
    pub fn new() -> Upstream {
        Upstream(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    pub fn argument(&self) -> String {
        format!("--upstream=http://{}/today", self.0.local_addr().unwrap())
    }

    pub fn next_call(&self) -> TcpStream {
        let (call, _) = self.0.accept().unwrap();
        assert_eq!(read_head(&call)[0], "GET /today HTTP/1.1");
        call
    }
}

pub fn reply(mut call: TcpStream, status: &str, body: &str) {
    let length = body.len();
    write!(call, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}").unwrap();
}
