//! What the two servers of the `web` workloads share.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use bench_harness::{Args, Workload};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use hyper::body::Bytes;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Reads the command line, and ends the process after N seconds.
pub fn start() -> Args {
    let args = Args::parse(["web", "web_axum", "web_tls"].map(|name| Workload::once(name, 10, "s")));
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(args.n));
        std::process::exit(0);
    });
    args
}

/// The certificate and key in the file that `WEB_PEM` names.
pub fn tls() -> ServerConfig {
    let path = std::env::var_os("WEB_PEM").expect("WEB_PEM names no file");
    let chain = vec![CertificateDer::from_pem_file(&path).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&path).unwrap();
    #[allow(deprecated, reason = "rustls would rather that a provider were named, but only ring is built")]
    ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap()
}

/// The answer to `/`, and to `/block` once that has blocked.
pub fn text<B: From<Bytes>>() -> Response<B> {
    respond("text/plain", Bytes::from_static(b"Hello, world\n"))
}

/// The answer to `/json`.
pub fn json<B: From<Bytes>>() -> Response<B> {
    let message = std::collections::BTreeMap::from([("message", "Hello, world")]);
    respond("application/json", serde_json::to_vec(&message).unwrap().into())
}

/// A call that knows nothing of any runtime, as a database driver's would.
pub fn block() {
    std::thread::sleep(Duration::from_millis(20));
}

/// The routes of `web_axum`.
pub fn routes() -> Router {
    Router::new()
        .route("/", get(async || text::<axum::body::Body>()))
        .route("/json", get(async || json::<axum::body::Body>()))
}

fn respond<B: From<Bytes>>(kind: &'static str, body: Bytes) -> Response<B> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
