//! The settings, from the command line or the environment.

use std::path::PathBuf;

use axum::http::Uri;
use clap::value_parser;
use tracing::level_filters::LevelFilter;

/// Serves a notice board and a chat room, until SIGTERM or Ctrl-C
#[derive(clap::Parser)]
#[command(name = "web_service")]
pub struct Config {
    /// Where to listen
    #[arg(long, env, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    pub listen: String,

    /// A postgres:// URL, or the path of an SQLite file
    #[arg(long, env = "DATABASE_URL", hide_env_values = true, default_value = "notes.sqlite")]
    pub database: String,

    /// How many connections to keep to PostgreSQL
    #[arg(long, env, value_name = "COUNT", default_value_t = 8, value_parser = value_parser!(u32).range(1..=1000))]
    pub pool_size: u32,

    /// What /quote fetches
    #[arg(long, env, hide_env_values = true, value_name = "URL", value_parser = parse_url)]
    pub upstream: Option<Uri>,

    /// How long a request may take
    #[arg(long, env, value_name = "MS", default_value_t = 5000, value_parser = value_parser!(u32).range(1..=3_600_000))]
    pub timeout_ms: u32,

    /// Serve HTTPS, with this chain of certificates in PEM form
    #[arg(long, env, value_name = "FILE", requires = "tls_key")]
    pub tls_certificate: Option<PathBuf>,

    /// The certificate's private key, in PEM form
    #[arg(long, env, value_name = "FILE", requires = "tls_certificate")]
    pub tls_key: Option<PathBuf>,

    /// The least that is logged: off, error, warn, info, debug or trace
    #[arg(long, env, value_name = "LEVEL", default_value = "info")]
    pub log: LevelFilter,
}

fn parse_url(text: &str) -> Result<Uri, &'static str> {
    match text.trim().parse::<Uri>() {
        Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) => Ok(url),
        _ => Err("it must be a URL that begins with http:// or https://"),
    }
}
