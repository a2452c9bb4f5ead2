//! A notice board with a chat room, as a whole service. README.md has its routes and settings.
//!
//! `routes` has the handlers. They block, in `notes` (the database) and in `upstream` (another service), and fail with
//! an `error`. `middleware` gives each request its deadline, its span and its place in the `metrics`.

mod chat;
mod config;
mod error;
mod metrics;
mod middleware;
mod notes;
mod routes;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use gosched::context::Context;
use gosched_http::{Server, Tls};

pub use config::Config;

/// What all requests share.
struct App {
    notes: notes::Notes,
    upstream: Option<upstream::Upstream>,
    room: chat::Room,
    metrics: metrics::Metrics,
    timeout: Duration,
}

/// Serves until SIGTERM or Ctrl-C, and then until the requests in progress have finished.
pub fn run(config: Config) -> anyhow::Result<()> {
    let mut server = Server::bind(&config.listen).with_context(|| format!("cannot listen on {:?}", config.listen))?;
    let mut scheme = "http";
    if let (Some(certificate), Some(key)) = (&config.tls_certificate, &config.tls_key) {
        server = server.tls(Tls::from_pem_files(certificate, key)?);
        scheme = "https";
    }
    let notes = notes::Notes::open(&config.database, config.pool_size)?;

    let (running, _cancel) = Context::background().with_shutdown_signals();
    let metrics = metrics::Metrics::new()?;
    let app = App {
        notes,
        upstream: config.upstream.map(upstream::Upstream::new),
        room: chat::Room::new(running.clone(), metrics.chat_members.clone()),
        metrics,
        timeout: Duration::from_millis(config.timeout_ms.into()),
    };

    println!("Serving {scheme}://{}", server.local_addr()?);
    server.serve_tower(&running, routes::router(Arc::new(app)))?;
    tracing::info!("stopped");
    Ok(())
}

// These pages' samples need axum and the like, so they are tested here.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/services.md")]
struct Guide;
