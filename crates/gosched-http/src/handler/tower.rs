//! A handler that is a tower service, and the Tokio runtime that such a service may ask for.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use http_body::Body as HttpBody;
use tokio::runtime::{Builder, Handle, Runtime};
use tower_service::Service;

use super::{Application, Connecting, Handler, Job, Refusal, Work};
use crate::link::Link;
use crate::race::unless;
use crate::{Body, BoxError, Request, lock};

const MAX_HELPER_THREADS: usize = 4;

/// The runtime for Tokio's timers, files and spawns. It lasts as long as the process, since what was spawned on it, such
/// as a pool's upkeep, may outlive a server.
pub(crate) fn helper_runtime() -> io::Result<Handle> {
    static HELPER: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut helper = lock(&HELPER);
    if let Some(runtime) = &*helper {
        return Ok(runtime.handle().clone());
    }
    Ok(helper.insert(new_helper_runtime()?).handle().clone())
}

pub(crate) fn new_helper_runtime() -> io::Result<Runtime> {
    let threads = gosched::procs().min(MAX_HELPER_THREADS);
    Builder::new_multi_thread().worker_threads(threads).thread_name("http-tokio").enable_all().build()
}

/// Lets `future` find the server's Tokio runtime, if there is one, whenever it is polled and when it is dropped.
pub(super) fn with_tokio<F: Future>(link: Arc<Link>, future: F) -> impl Future<Output = F::Output> {
    WithTokio { link, future: Some(future) }
}

pin_project_lite::pin_project! {
    struct WithTokio<F> {
        link: Arc<Link>,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for WithTokio<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                let _entered = this.link.settings().tokio.as_ref().map(Handle::enter);
                this.future.set(None);
            }
        }
    }
}

impl<F: Future> Future for WithTokio<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let _entered = this.link.settings().tokio.as_ref().map(Handle::enter);
        let polled = this.future.as_mut().as_pin_mut().expect("it is not polled after its end").poll(cx);
        if polled.is_ready() {
            this.future.set(None);
        }
        polled
    }
}

async fn call<S: Service<R, Error: Into<BoxError>>, R>(mut service: S, request: R) -> Result<S::Response, BoxError> {
    poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into)?;
    service.call(request).await.map_err(Into::into)
}

/// Makes a service for each connection from the client's address. The lock is for one that is not `Sync`.
pub(crate) struct Maker<M>(pub(crate) Mutex<M>);

impl<M> Application for Maker<M>
where
    M: Service<SocketAddr, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    Tower<M::Response>: Handler + 'static,
{
    fn connect(&self, peer: SocketAddr, link: &Arc<Link>) -> Connecting {
        let maker = lock(&self.0).clone();
        let making = async move { Ok(Box::new(Tower(call(maker, peer).await?)) as Box<dyn Handler>) };
        Box::pin(with_tokio(link.clone(), making))
    }
}

/// Gives each connection a clone of one service.
pub(crate) struct Cloner<S>(pub(crate) Mutex<S>);

impl<S: Clone + Send + 'static> Application for Cloner<S>
where
    Tower<S>: Handler,
{
    fn connect(&self, _: SocketAddr, _: &Arc<Link>) -> Connecting {
        let handler: Box<dyn Handler> = Box::new(Tower(lock(&self.0).clone()));
        Box::pin(std::future::ready(Ok(handler)))
    }
}

pub(crate) struct Tower<S>(S);

impl<S, B> Handler for Tower<S>
where
    S: Service<Request, Response = http::Response<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    fn prepare(&self, request: Request, job: Job) -> Work {
        let service = self.0.clone();
        let link = job.running.link.clone();
        let work = async move {
            let result = unless(pin!(call(service, request)), pin!(job.abandoned())).await?;
            Some(match result {
                Ok(response) => job.respond(response.map(Body::new)),
                Err(error) => {
                    tracing::warn!(%error, "a service failed");
                    Refusal::Failed.response()
                }
            })
        };
        Box::pin(with_tokio(link, work))
    }
}
