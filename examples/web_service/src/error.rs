//! How a request fails, and what its client is told.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gosched::context::Context;

pub enum Error {
    BadRequest(&'static str),
    NotFound(&'static str),
    /// The deadline has passed, or the client has left.
    OutOfTime,
    Upstream(anyhow::Error),
    Internal(anyhow::Error),
}

impl Error {
    /// A call that a context has cut short fails in whatever way its crate likes, so the context is asked.
    pub fn unless_out_of_time(self, ctx: &Context) -> Error {
        if ctx.remaining() == Some(Duration::ZERO) { Error::OutOfTime } else { self }
    }
}

impl IntoResponse for Error {
    /// The causes of our own failures go to the log, and not to the client.
    fn into_response(self) -> Response {
        let answer = match self {
            Error::BadRequest(why) => (StatusCode::BAD_REQUEST, why),
            Error::NotFound(why) => (StatusCode::NOT_FOUND, why),
            Error::OutOfTime => (StatusCode::GATEWAY_TIMEOUT, "The request ran out of time"),
            Error::Upstream(cause) => {
                tracing::warn!("the upstream service failed: {cause:#}");
                (StatusCode::BAD_GATEWAY, "The upstream service failed")
            }
            Error::Internal(cause) => {
                tracing::error!("{cause:#}");
                (StatusCode::INTERNAL_SERVER_ERROR, "The service failed")
            }
        };
        answer.into_response()
    }
}
