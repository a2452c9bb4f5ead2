//! Other people's clients, in the clear and over TLS. `.ci/clients` installs them and runs these.

use std::process::{Command, Output};

use gosched::chan;
use gosched_http::{Body, Request, RequestExt, Response};
use tempfile::TempDir;

use crate::bodies::{break_off, echo_trailers};
use crate::common::*;
use crate::support::{self, eventually, procs};

fn routes() -> impl Fn(Request) -> Response + Send + Sync {
    let (report, departures) = chan::unbounded();
    move |request| match request.uri().path() {
        "/echo" => text(request.into_body()),
        "/trailers" => echo_trailers(request),
        "/fail" => break_off(request),
        "/hold" => {
            let report = report.clone();
            text(Body::from_writer(move |_| {
                wait_for_end(&request.context());
                report.send("noticed").map_err(std::io::Error::other)
            }))
        }
        "/left" => text(departures.recv().unwrap()),
        _ => text(format!("{:?}", request.version())),
    }
}

/// A server, and a folder in which clients run. That has its certificate, and a file called `upload`.
struct Site {
    url: String,
    folder: TempDir,
}

const UPLOAD: usize = 3 << 20;

impl Site {
    fn attempt(&self, program: &str, arguments: &str) -> Output {
        let mut command = Command::new(program);
        command.args(arguments.replace("URL", &self.url).split(' ')).current_dir(&self.folder);
        command
            .env("SSL_CERT_FILE", "cert.pem")
            .env("CURL_CA_BUNDLE", "cert.pem")
            .env("no_proxy", "*")
            .output()
            .unwrap()
    }

    #[track_caller]
    fn run(&self, program: &str, arguments: &str) -> Vec<u8> {
        let output = self.attempt(program, arguments);
        assert!(output.status.success(), "{program} {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    #[track_caller]
    fn text(&self, program: &str, arguments: &str) -> String {
        String::from_utf8(self.run(program, arguments)).unwrap()
    }
}

fn on_both_schemes(check: fn(&Site)) {
    support::run(procs(2), move || {
        let identity = Identity::new();
        for (scheme, server) in [("http", server()), ("https", server().tls(identity.tls()))] {
            let running = start(server, routes());
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("cert.pem"), identity.0.cert.pem()).unwrap();
            std::fs::write(folder.path().join("upload"), pattern(UPLOAD)).unwrap();
            check(&Site { url: format!("{scheme}://localhost:{}", running.addr.port()), folder });
            running.stop();
        }
    });
}

#[test]
#[ignore = "needs curl"]
fn curl() {
    on_both_schemes(|site| {
        let versions = [("--http1.0", "HTTP/1.0"), ("--http1.1", "HTTP/1.1"), ("--http2-prior-knowledge", "HTTP/2.0")];
        for (option, version) in versions {
            assert_eq!(site.text("curl", &format!("-sS {option} URL/version")), version);
            assert!(site.text("curl", &format!("-sS {option} --head URL/version")).contains("content-length: 8"));
            assert!(site.run("curl", &format!("-sS {option} -T upload URL/echo")) == pattern(UPLOAD), "{version}");
            assert!(!site.attempt("curl", &format!("-sS {option} URL/fail")).status.success(), "{version}");
        }
    });
}

#[test]
#[ignore = "needs Go"]
fn go() {
    on_both_schemes(|site| {
        let expected =
            |version| format!("version: {version}\necho: true\ntrailers: hi 7\nbroken: true\nleft: noticed\n");
        let client = std::env::var("GO_CLIENT").expect(".ci/clients sets GO_CLIENT");
        assert_eq!(site.text(&client, "URL"), expected("HTTP/1.1") + &expected("HTTP/2.0"));
    });
}

#[test]
#[ignore = "needs nghttp2's tools"]
fn nghttp2() {
    on_both_schemes(|site| {
        assert!(site.run("nghttp", "--data=upload URL/echo") == pattern(UPLOAD));
        assert!(site.text("nghttp", "--verbose --data=cert.pem --trailer=sum:7 URL/trailers").contains(") sum: 7"));
        for load in ["--max-concurrent-streams=200", "--h1 --max-concurrent-streams=8"] {
            let report = site.text("h2load", &format!("--requests=4000 --clients=10 {load} URL/version"));
            assert!(report.contains("4000 succeeded, 0 failed") && report.contains("4000 2xx"), "{report}");
        }
    });
}

#[test]
#[ignore = "needs nghttp2's tools, and 16,000 descriptors"]
fn fifteen_thousand_handlers_block_at_once_on_a_few_threads() {
    const COUNT: usize = 15_000;
    support::run(procs(2), || {
        let (handler, contexts, release) = waiting();
        let running = start(server().head_timeout(std::time::Duration::MAX), handler);
        // By now the server has raised the limit on descriptors, which h2load inherits.
        running.connect().get("/");
        let site = Site { url: running.url(""), folder: tempfile::tempdir().unwrap() };
        let load = gosched::go(move || site.text("h2load", &format!("--h1 -n {COUNT} -c {COUNT} URL/wait")));
        eventually(|| contexts.len() == COUNT || load.is_finished());
        assert!(support::threads() < 60, "{} threads", support::threads());
        drop(release);
        let report = load.join().unwrap();
        assert!(report.contains(&format!("{COUNT} 2xx")), "{report}");
        running.stop();
    });
}
