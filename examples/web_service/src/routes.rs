//! The handlers. axum wants them `async`, but each is polled on a goroutine, so they simply block.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, LOCATION};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use gosched::context::Context;
use gosched_http::RequestExt;
use serde_json::{Value, json};
use tungstenite::handshake::server::create_response_with_body;

use crate::error::Error;
use crate::notes::Note;
use crate::{App, middleware};

const MAX_NOTE_BYTES: usize = 4096;

type Shared = State<Arc<App>>;

/// The request's context, with its deadline.
type Ctx = Extension<Context>;

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/", get(home))
        .route("/notes", get(list_notes).post(add_note))
        .route("/notes/{id}", get(show_note))
        .route("/quote", get(quote))
        .route("/chat", get(chat))
        .route("/health", get(async || "ok"))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(MAX_NOTE_BYTES))
        .layer(from_fn_with_state(app.clone(), middleware::set_deadline))
        .layer(from_fn_with_state(app.clone(), middleware::observe))
        .with_state(app)
}

async fn home(State(app): Shared, Extension(ctx): Ctx) -> Result<Html<String>, Error> {
    let to_item =
        |Note { id, text }: &Note| format!("<li><a href=\"/notes/{id}\">{}</a></li>\n", html_escape::encode_text(text));
    let items: String = app.notes.latest(&ctx)?.iter().map(to_item).collect();
    Ok(Html(include_str!("home.html").replace("<!-- notes -->", &items)))
}

async fn list_notes(State(app): Shared, Extension(ctx): Ctx) -> Result<Json<Value>, Error> {
    Ok(Json(app.notes.latest(&ctx)?.iter().map(to_json).collect()))
}

async fn show_note(State(app): Shared, Extension(ctx): Ctx, Path(id): Path<i64>) -> Result<Json<Value>, Error> {
    let note = app.notes.find(&ctx, id)?.ok_or(Error::NotFound("There is no such note"))?;
    Ok(Json(to_json(&note)))
}

async fn add_note(State(app): Shared, Extension(ctx): Ctx, text: String) -> Result<impl IntoResponse, Error> {
    if text.trim().is_empty() {
        return Err(Error::BadRequest("A note needs some text"));
    }
    // PostgreSQL cannot store one.
    if text.contains('\0') {
        return Err(Error::BadRequest("A note cannot have a NUL character"));
    }
    let note = app.notes.add(&ctx, &text)?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/notes/{}", note.id))], Json(to_json(&note))))
}

fn to_json(note: &Note) -> Value {
    json!({ "id": note.id, "text": note.text })
}

async fn quote(State(app): Shared, Extension(ctx): Ctx) -> Result<String, Error> {
    app.upstream.as_ref().ok_or(Error::NotFound("The service was started without --upstream"))?.fetch(&ctx)
}

async fn chat(State(app): Shared, mut request: Request) -> Result<Response, Error> {
    let response = create_response_with_body(&request, axum::body::Body::empty)
        .map_err(|_| Error::BadRequest("This address is for WebSockets"))?;
    request.on_upgrade(move |stream| app.room.attend(stream));
    Ok(response)
}

async fn metrics(State(app): Shared) -> Result<impl IntoResponse, Error> {
    let text = app.metrics.to_text().map_err(|error| Error::Internal(error.into()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
