//! Requests to the debug server, and what to say when they fail.

use std::io::ErrorKind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::Agent;
use ureq::http::StatusCode;

use crate::address::Address;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// How long an answer may take, beyond the time that it records for.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const SIZE_LIMIT: u64 = 1 << 30;

pub struct Client {
    pub address: Address,
    agent: Agent,
}

impl Client {
    pub fn new(address: Address) -> Client {
        // A proxy from the environment could not reach loopback, and should not see a program's insides.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        Client { address, agent: config.timeout_connect(Some(CONNECT_LIMIT)).build().into() }
    }

    /// Makes a request as [`get`](Self::get) does, with a progress bar if standard error is a terminal.
    pub fn record(&self, path: &str, query: &[(&str, &str)], time: Duration, content_type: &str) -> Result<Vec<u8>> {
        let style = ProgressStyle::with_template("{msg} [{wide_bar}] {percent:>3}%")?.progress_chars("=> ");
        let bar = ProgressBar::new(time.as_millis() as u64).with_style(style);
        bar.set_message(format!("Recording {} for {time:?}", self.address));
        let (finish, finished) = mpsc::channel::<()>();
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(move || {
                while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                    bar.set_position(start.elapsed().as_millis() as u64);
                }
                bar.finish_and_clear();
            });
            let _finish = finish;
            self.get(path, query, time, content_type)
        })
    }

    /// Has the server measure for `time`, if it measures at this path. Its answer must have this content type.
    pub fn get(&self, path: &str, query: &[(&str, &str)], time: Duration, content_type: &str) -> Result<Vec<u8>> {
        let url = self.address.url(path);
        let request = self.agent.get(&url).query_pairs(query.iter().copied());
        let request = request.query("seconds", time.as_secs_f64().to_string());
        let request = request.config().timeout_global(Some(time + ANSWER_LIMIT)).build();
        let mut response = request.call().map_err(|error| self.explain(error))?;
        let status = response.status();
        let given_type = response.body().mime_type().unwrap_or("no type").to_owned();
        let body = response.body_mut().with_config().limit(SIZE_LIMIT).read_to_vec();
        let body = body.map_err(|error| self.explain(error))?;
        match status {
            StatusCode::OK if given_type == content_type => Ok(body),
            StatusCode::OK => bail!("{url} gave {given_type} instead of {content_type}: {CHECK_PORT}"),
            StatusCode::NOT_FOUND => bail!("{url} was not found: {CHECK_PORT}"),
            _ => {
                let reason: String = String::from_utf8_lossy(&body).trim().chars().take(500).collect();
                bail!("{} refused with {status}: {reason}", self.address)
            }
        }
    }

    fn explain(&self, error: ureq::Error) -> Error {
        let address = &self.address;
        match error {
            ureq::Error::Io(error) => match error.kind() {
                ErrorKind::ConnectionRefused => anyhow!(
                    "nothing listens on {address}: build the program with gosched's feature `inspect` and start it \
                     with GOSCHED_DEBUG_ADDR={}, or give the address that it has",
                    address.port
                ),
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                    anyhow!("{address} hung up before its answer was complete: has the program ended?")
                }
                _ => anyhow!("cannot reach {address}: {error}"),
            },
            ureq::Error::Timeout(ureq::Timeout::Connect) => anyhow!(
                "{address} did not accept a connection within {CONNECT_LIMIT:?}: if it listens on its own loopback, \
                 forward the port with `ssh -L`"
            ),
            ureq::Error::Timeout(_) => anyhow!("{address} did not answer in time: is the process stopped?"),
            ureq::Error::Protocol(_) => anyhow!("{address} does not speak HTTP: {CHECK_PORT}"),
            error => anyhow!("cannot read from {address}: {error}"),
        }
    }
}

pub const BINARY: &str = "application/octet-stream";
pub const TEXT: &str = "text/plain";

pub const CHECK_PORT: &str = "check that this is the port of gosched's debug server, the program's GOSCHED_DEBUG_ADDR";
