//! Finds every page of a site, with `ureq` as it comes and one goroutine for each request. It prints each page's status
//! and URL, and fails if a link is broken. It never leaves the host and port that it is given, not even for a proxy.
//!
//! `cargo run --release --example crawler 127.0.0.1:8080` crawls `web_service`.

#[cfg(test)]
mod tests;

use gosched::context::Context;
use gosched::{chan, go};
use html5gum::{DefaultEmitter, Token, Tokenizer};
use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;
use ureq::Agent;
use ureq::http::StatusCode;
use url::Url;

const AT_ONCE: usize = 100;

#[derive(Clone, Copy)]
struct Limits {
    /// Some sites make up links for ever.
    pages: usize,
    time_for_a_page: Duration,
}

const LIMITS: Limits = Limits { pages: 100_000, time_for_a_page: Duration::from_secs(30) };

#[gosched::main]
fn main() -> ExitCode {
    let outcome = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [address] => parse(&address.to_string_lossy()).and_then(|start| crawl(start, LIMITS, &mut io::stdout())),
        _ => Err(io::Error::other("give one address, such as 127.0.0.1:8080")),
    };
    outcome.inspect_err(|error| eprintln!("crawler: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn parse(address: &str) -> io::Result<Url> {
    let address = address.trim();
    let scheme = if address.contains("://") { "" } else { "http://" };
    match Url::parse(&format!("{scheme}{address}")) {
        Ok(url) if url.scheme() == "http" => Ok(without_fragment(url)),
        Ok(url) => Err(io::Error::other(format!("this example speaks only http, not {}", url.scheme()))),
        Err(error) => Err(io::Error::other(format!("{address:?} is not an address like 127.0.0.1:8080: {error}"))),
    }
}

fn without_fragment(mut url: Url) -> Url {
    url.set_fragment(None);
    url
}

fn crawl(start: Url, limits: Limits, out: &mut impl Write) -> io::Result<()> {
    // A redirect could lead anywhere, so it is treated as a link.
    let settings = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let agent = settings.max_idle_connections(AT_ONCE).max_idle_connections_per_host(AT_ONCE).build().new_agent();
    let (origin, (report, reports)) = (start.origin(), chan::unbounded());
    let (mut seen, mut waiting) = (HashSet::from([start.clone()]), VecDeque::from([start]));
    let (mut in_flight, mut broken) = (0, 0);
    while in_flight + waiting.len() > 0 {
        for url in waiting.drain(..waiting.len().min(AT_ONCE - in_flight)) {
            let (agent, report) = (agent.clone(), report.clone());
            go(move || drop(report.send((fetch(&agent, &url, limits.time_for_a_page), url))));
            in_flight += 1;
        }
        let (page, url) = reports.recv().expect("we hold a sender");
        in_flight -= 1;
        broken += usize::from(!page.as_ref().is_ok_and(|page| page.status.as_u16() < 400));
        match page {
            Ok(Page { status, links }) => {
                writeln!(out, "{} {url}", status.as_u16())?;
                waiting.extend(links.into_iter().filter(|link| link.origin() == origin && seen.insert(link.clone())));
            }
            Err(error) => writeln!(out, "ERR {url} {error}")?,
        }
        if seen.len() > limits.pages {
            return Err(io::Error::other(format!("stopped, because there are more than {} pages", limits.pages)));
        }
    }
    if broken == 0 { Ok(()) } else { Err(io::Error::other(format!("{broken} of {} pages are broken", seen.len()))) }
}

struct Page {
    status: StatusCode,
    links: Vec<Url>,
}

/// The context limits the time. `ureq`'s own overall timeout would start a thread for every request.
fn fetch(agent: &Agent, url: &Url, time_limit: Duration) -> Result<Page, ureq::Error> {
    let (deadline, _cancel) = Context::background().with_timeout(time_limit);
    deadline.interrupt(|| {
        let mut response = agent.get(url.as_str()).call()?;
        let (status, location) = (response.status(), response.headers().get("location"));
        let targets = match location.filter(|_| status.is_redirection()) {
            Some(location) => vec![String::from_utf8_lossy(location.as_bytes()).into_owned()],
            None if status.is_success() && is_html(response.body()) => anchors(&response.body_mut().read_to_vec()?),
            None => Vec::new(),
        };
        let links = targets.iter().filter_map(|target| url.join(target).ok()).map(without_fragment).collect();
        Ok(Page { status, links })
    })
}

fn is_html(body: &ureq::Body) -> bool {
    body.mime_type().is_some_and(|kind| kind.eq_ignore_ascii_case("text/html"))
}

fn anchors(html: &[u8]) -> Vec<String> {
    let mut emitter = DefaultEmitter::default();
    // So that text inside a script is not taken for tags.
    emitter.naively_switch_states(true);
    let target = |token| match token {
        Token::StartTag(tag) if tag.name == b"a" => {
            tag.attributes.get(&b"href"[..]).map(|href| String::from_utf8_lossy(href).into_owned())
        }
        _ => None,
    };
    Tokenizer::new_with_emitter(html, emitter).flatten().filter_map(target).collect()
}
