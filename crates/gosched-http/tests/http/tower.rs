use std::convert::Infallible;
use std::io::read_to_string;
use std::net::{Shutdown, SocketAddr};

use axum::extract::{ConnectInfo, Path, WebSocketUpgrade};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, put};
use axum::{Extension, Router};
use futures_util::stream;
use gosched::chan;
use gosched::context::Context;
use gosched_http::{Body, StatusCode};
use tower_http::services::ServeDir;
use tower_http::timeout::TimeoutLayer;

use crate::common::*;
use crate::http2::{Client2, finish};
use crate::support::{eventually, limited, ms};

fn serve(routes: Router) -> Running {
    start_with(server(), |server, ctx| server.serve_tower(ctx, routes))
}

#[test]
fn a_router_works_as_it_is() {
    test(|| {
        let routes = Router::new()
            .route("/users/{id}", put(async |Path(id): Path<u32>, name: String| format!("{id} is {name}")))
            .route("/read", put(async |body: axum::body::Body| read_to_string(Body::new(body)).unwrap()))
            .route("/context", get(async |Extension(ctx): Extension<Context>| format!("{:?}", ctx.err())))
            .route("/panic", get(async || -> () { panic!("a secret") }));
        let running = serve(routes);
        let put = |path| ureq::put(running.url(path)).send("Ada").unwrap().body_mut().read_to_string().unwrap();
        assert_eq!(put("/users/7"), "7 is Ada");
        assert_eq!(put("/read"), "Ada");
        let mut client = running.connect();
        assert_eq!(client.get("/panic").status, 500);
        assert_eq!(client.get("/none").status, 404);
        assert_eq!(client.get("/context").body, "None");
        running.stop();
    });
}

#[test]
fn handlers_may_all_block_at_once() {
    test(|| {
        const COUNT: usize = 50;
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(COUNT));
        let running =
            serve(Router::new().route("/", get(move || async move { barrier.wait().is_leader().to_string() })));
        let client = Client2::connect(&running);
        let responses = Vec::from_iter((0..COUNT).map(|_| client.ask("/")));
        let answers = responses.into_iter().map(|response| finish(response).unwrap().0);
        assert_eq!(answers.filter(|answer| answer == "true").count(), 1);
    });
}

#[test]
fn connect_info_is_the_clients_address() {
    test(|| {
        let routes = Router::new().route("/", get(async |ConnectInfo(addr): ConnectInfo<SocketAddr>| addr.to_string()));
        let maker = routes.into_make_service_with_connect_info::<SocketAddr>();
        let running = start_with(server(), |server, ctx| server.serve_make_service(ctx, maker));
        let mut client = running.connect();
        assert_eq!(client.get("/").body, client.0.get_ref().local_addr().unwrap().to_string());
    });
}

#[test]
fn websockets_work() {
    test(|| {
        let echo = async |upgrade: WebSocketUpgrade| {
            upgrade.on_upgrade(async |mut socket| {
                while let Some(Ok(message)) = socket.recv().await {
                    socket.send(message).await.unwrap();
                }
            })
        };
        let running = serve(Router::new().route("/", get(echo)));
        let (mut socket, _) = tungstenite::client("ws://localhost/", running.connect().0.into_inner()).unwrap();
        for message in ["one", "two"] {
            socket.send(message.into()).unwrap();
            assert_eq!(socket.read().unwrap(), message.into());
        }
        drop(socket);
        running.stop();
    });
}

#[test]
fn server_sent_events_keep_alive_and_are_dropped_when_the_client_leaves() {
    test(|| {
        let (publish, news) = chan::unbounded::<&str>();
        let once = std::sync::Arc::new(std::sync::Mutex::new(Some(news)));
        let events = move || async move {
            let news = once.lock().unwrap().take().unwrap();
            let events = stream::unfold(news, async |news| {
                let item = news.recv_async().await.ok()?;
                Some((Ok::<_, Infallible>(Event::default().data(item)), news))
            });
            Sse::new(events).keep_alive(KeepAlive::new().interval(ms(10)).text("alive"))
        };
        let running = serve(Router::new().route("/", get(events)));
        let mut client = running.connect();
        client.ask("/").read_through(": alive\n\n");
        publish.send("news").unwrap();
        client.read_through("data: news\n\n");
        drop(client);
        eventually(|| publish.is_closed());
    });
}

#[test]
fn a_pending_handler_or_body_is_dropped_when_the_client_leaves() {
    test(|| {
        let (announce, watchers) = chan::unbounded();
        let pending = move || {
            let (held, watcher) = chan::bounded::<()>(0);
            announce.send(watcher).unwrap();
            async move {
                let _held = held;
                std::future::pending::<Result<String, Infallible>>().await
            }
        };
        let in_body = pending.clone();
        let in_body = move || async move { axum::body::Body::from_stream(stream::once(in_body())) };
        let running = serve(Router::new().route("/handler", get(pending)).route("/body", get(in_body)));
        for path in ["/handler", "/body"] {
            let mut client = running.connect();
            client.ask(path);
            let watcher = watchers.recv().unwrap();
            client.0.get_ref().shutdown(Shutdown::Write).unwrap();
            assert!(watcher.recv().is_err());
            assert!(client.rest().is_err());
        }
        running.stop();
    });
}

#[test]
fn files_are_served() {
    test(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("file"), pattern(1 << 20)).unwrap();
        let running = serve(Router::new().fallback_service(ServeDir::new(folder.path())));
        let mut response = ureq::get(running.url("/file")).call().unwrap();
        assert!(response.body_mut().read_to_vec().unwrap() == pattern(1 << 20));
    });
}

#[test]
fn a_timeout_layer_fires_on_an_await_and_not_while_the_handler_blocks() {
    test(|| {
        let routes = Router::new()
            .route("/await", get(std::future::pending::<()>))
            .route("/block", get(async || std::thread::sleep(ms(100))))
            .layer(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, ms(20)));
        let running = serve(routes);
        let mut client = running.connect();
        assert_eq!(client.get("/await").status, 408);
        assert_eq!(client.get("/block").status, 200);
    });
}

#[test]
fn a_tokio_program_can_serve_and_lend_its_runtime() {
    limited(|| {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let spawned_on = async || format!("{:?}", tokio::spawn(async { std::thread::current().id() }).await.unwrap());
        let routes = Router::new().route("/", get(spawned_on));
        let server = server().tokio_runtime(tokio.handle().clone());
        let url = format!("http://{}", server.local_addr().unwrap());
        let (ctx, cancel) = Context::background().with_cancel();
        let client = std::thread::spawn(move || {
            let _cancel = cancel;
            ureq::get(url).call().unwrap().body_mut().read_to_string().unwrap()
        });
        tokio.block_on(async { gosched::go(move || server.serve_tower(&ctx, routes)).await.unwrap().unwrap() });
        assert_eq!(client.join().unwrap(), format!("{:?}", std::thread::current().id()));
    });
}
