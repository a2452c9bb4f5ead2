//! A handler that is a plain function.

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Application, Connecting, Handler, Job, Work};
use crate::link::Link;
use crate::{Request, Response};

pub(crate) struct Function<F>(pub(crate) Arc<F>);

impl<F: Fn(Request) -> Response + Send + Sync + 'static> Application for Function<F> {
    fn connect(&self, _: SocketAddr, _: &Arc<Link>) -> Connecting {
        // Requests count their shares in the connection's copy, so that they write nothing that all cores use.
        let handler: Box<dyn Handler> = Box::new(Arc::new(Function(self.0.clone())));
        Box::pin(std::future::ready(Ok(handler)))
    }
}

impl<F: Fn(Request) -> Response + Send + Sync + 'static> Handler for Arc<Function<F>> {
    fn prepare(&self, request: Request, job: Job) -> Work {
        let function = self.clone();
        Box::pin(async move { Some(job.respond((function.0)(request))) })
    }
}
