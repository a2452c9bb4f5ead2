//! Where a program's debug server is, however the user wrote it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Context, Error, bail, ensure};
use ureq::http::Uri;

/// The port that Go programs usually use.
const DEFAULT_PORT: u16 = 6060;

const FORMS: &str = "give a port (6060), a host and port (db1:6060, [::1]:6060) or a URL (http://db1:6060)";

#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    pub port: u16,
    /// What a reverse proxy puts before the server's paths.
    prefix: String,
}

impl Address {
    pub fn url(&self, path: &str) -> String {
        format!("http://{self}{path}")
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address, Error> {
        let (rest, default_port) = match text.trim().split_once("://") {
            None => (text.trim(), DEFAULT_PORT),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (rest, 80),
            Some(_) => bail!("the debug server speaks plain http; to reach it safely, forward its port with `ssh -L`"),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':') {
            _ if authority.bytes().all(|byte| byte.is_ascii_digit()) => ("", authority),
            _ if authority.ends_with(']') || authority.parse::<Ipv6Addr>().is_ok() => (authority, ""),
            parts => parts.unwrap_or((authority, "")),
        };
        let port = match port.trim() {
            "" => default_port,
            port => port.parse().with_context(|| format!("{port:?} is not a port from 1 to 65535: {FORMS}"))?,
        };
        ensure!(port != 0, "port 0 lets a program choose its port: give the one that it chose");
        let address = Address { host: reachable(host.trim()), port, prefix: prefix_of(path).to_owned() };
        ensure!(address.url("/").parse::<Uri>().is_ok(), FORMS);
        Ok(address)
    }
}

/// The host to connect to. A server that listens everywhere is reached on loopback.
fn reachable(host: &str) -> String {
    match host.trim_matches(['[', ']']).parse() {
        _ if host.is_empty() => Ipv4Addr::LOCALHOST.to_string(),
        Ok(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.to_string(),
        Ok(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => format!("[{}]", Ipv6Addr::LOCALHOST),
        Ok(IpAddr::V6(ip)) => format!("[{ip}]"),
        _ => host.to_ascii_lowercase(),
    }
}

/// The part of a URL's path before the server's own pages, one of which a URL copied from a browser will name.
fn prefix_of(path: &str) -> &str {
    let path = path.split(['?', '#']).next().unwrap_or(path).trim_end_matches('/');
    match path.rsplit_once("/debug/") {
        Some((prefix, _)) => prefix,
        None => path.trim_end_matches("/metrics").trim_end_matches("/debug"),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.host, self.port, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn addresses_are_understood_as_people_type_them() {
        for (typed, meant) in [
            ("", "127.0.0.1:6060"),
            (" 7000 ", "127.0.0.1:7000"),
            (":7000", "127.0.0.1:7000"),
            ("0.0.0.0:7000", "127.0.0.1:7000"),
            ("[::]:7000", "[::1]:7000"),
            ("::1", "[::1]:6060"),
            ("[::1]", "[::1]:6060"),
            ("LocalHost", "localhost:6060"),
            ("localhost:7000/", "localhost:7000"),
            ("HTTP://localhost:7000/debug/pprof/goroutine?debug=2", "localhost:7000"),
            ("http://localhost/shop/metrics", "localhost:80/shop"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant, "{typed:?}");
        }
    }

    #[test]
    fn a_bad_address_says_what_is_wrong() {
        for (typed, complaint) in [
            ("70000", "from 1 to 65535"),
            ("localhost:http", "\"http\" is not a port"),
            ("0", "the one that it chose"),
            ("https://localhost:7000", "plain http"),
            ("local host:7000", "give a port"),
        ] {
            let error = typed.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(complaint), "{typed:?}: {error}");
        }
    }
}
