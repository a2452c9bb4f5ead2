//! The `web` workloads on gosched-http, with default settings.

use bench_web::{block, json, routes, text};
use gosched::context::Context;
use gosched_http::{Request, Response, Server};

fn main() -> std::io::Result<()> {
    let args = bench_web::start();
    gosched::Runtime::builder().procs(args.procs).build()?.run(|| {
        let server = Server::bind("127.0.0.1:0")?;
        let ctx = Context::background();
        bench_harness::http::announce(server.local_addr()?);
        match args.workload.name {
            "web" => server.serve(&ctx, answer),
            "web_tls" => server.tls(bench_web::tls()).serve(&ctx, answer),
            "web_axum" => server.serve_tower(&ctx, routes()),
            _ => bench_harness::skip("not a web workload"),
        }
    })
}

fn answer(request: Request) -> Response {
    match request.uri().path() {
        "/json" => json(),
        "/block" => {
            block();
            text()
        }
        _ => text(),
    }
}
