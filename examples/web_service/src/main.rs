//! The command. The service itself begins in `lib.rs`.

use std::process::ExitCode;

use clap::Parser;
use web_service::Config;

#[gosched::main]
fn main() -> ExitCode {
    let config = Config::parse();
    // Logs go to files and collectors, where colour codes would be in the way.
    tracing_subscriber::fmt().with_max_level(config.log).with_ansi(false).with_writer(std::io::stderr).init();
    match web_service::run(config) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("web_service: {error:#}");
            ExitCode::FAILURE
        }
    }
}
