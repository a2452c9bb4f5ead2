//! The `web` workloads on hyper and on axum, each set up on Tokio as its own documentation shows.

use std::io;
use std::sync::Arc;

use bench_web::{block, json, routes, text};
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;

fn main() -> io::Result<()> {
    let args = bench_web::start();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(args.procs).enable_all().build()?;
    runtime.block_on(async {
        let socket = TcpSocket::new_v4()?;
        // Accepted sockets inherit it.
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(65_535)?;
        bench_harness::http::announce(listener.local_addr()?);
        match args.workload.name {
            "web" => accept(listener, None).await,
            "web_tls" => accept(listener, Some(Arc::new(bench_web::tls()).into())).await,
            "web_axum" => axum::serve(listener, routes()).await,
            _ => bench_harness::skip("not a web workload"),
        }
    })
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        match tls.clone() {
            None => tokio::spawn(serve(stream)),
            Some(tls) => tokio::spawn(async move { serve(tls.accept(stream).await.ok()?).await }),
        };
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
    http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await.ok()
}

async fn answer(request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    Ok(match request.uri().path() {
        "/json" => json(),
        "/block" => {
            tokio::task::spawn_blocking(block).await?;
            text()
        }
        _ => text(),
    })
}
