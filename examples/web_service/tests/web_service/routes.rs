use std::thread;

use serde_json::{Value, json};

use crate::service::{Answer, PATIENT, Service, Upstream, reply};
use crate::support::limited;

fn parsed((status, body): Answer) -> (u16, Value) {
    (status, serde_json::from_str(&body).unwrap())
}

/// The service must have no notes yet.
pub fn check_notes(service: &Service) {
    let awkward = "<script>\"é\" & '); DROP TABLE notes; -- $1 <!-- notes -->\n🦀";
    let first = json!({ "id": 1, "text": "plain" });
    let second = json!({ "id": 2, "text": awkward });
    assert_eq!(parsed(service.get("/notes")), (200, json!([])));
    assert_eq!(parsed(service.post("plain")), (201, first.clone()));
    assert_eq!(parsed(service.post(awkward)), (201, second.clone()));
    assert_eq!(parsed(service.get("/notes/2")), (200, second.clone()));
    assert_eq!(parsed(service.get("/notes")), (200, json!([second, first])));
    assert_eq!(service.get("/notes/3"), (404, "There is no such note".into()));

    let (status, page) = service.get("/");
    let escaped = "&lt;script&gt;\"é\" &amp; '); DROP TABLE notes; -- $1 &lt;!-- notes --&gt;\n🦀";
    assert!(status == 200 && page.contains(&format!("<a href=\"/notes/2\">{escaped}</a>")), "{page}");

    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| assert_eq!(service.post("one of many").0, 201));
        }
    });
    assert_eq!(parsed(service.get("/notes")).1.as_array().unwrap().len(), 22);
}

#[test]
fn notes_are_kept_as_they_were_written() {
    limited(|| check_notes(&Service::start(&[PATIENT])));
}

#[test]
fn bad_requests_are_refused() {
    limited(|| {
        let service = Service::start(&[PATIENT]);
        assert_eq!(service.post(" \n"), (400, "A note needs some text".into()));
        assert_eq!(service.post("a\0b"), (400, "A note cannot have a NUL character".into()));
        assert_eq!(service.post(b"\xff").0, 400);
        assert_eq!(service.get("/notes/one").0, 400);
        assert_eq!(service.get("/chat"), (400, "This address is for WebSockets".into()));
        assert_eq!(service.get("/quote"), (404, "The service was started without --upstream".into()));
        assert_eq!(service.get("/notes"), (200, "[]".into()));
        assert_eq!(service.post([b'a'; 4096]).0, 201);
        assert_eq!(service.post([b'a'; 4097]).0, 413);
    });
}

#[test]
fn a_quote_comes_from_the_configured_upstream_alone() {
    limited(|| {
        let upstream = Upstream::new();
        let service = Service::start(&[PATIENT, &upstream.argument()]);
        let quote = |status, body| {
            thread::scope(|scope| {
                scope.spawn(|| reply(upstream.next_call(), status, body));
                service.get("/quote?url=/elsewhere")
            })
        };
        let failure = (502, "The upstream service failed".into());
        assert_eq!(quote("200 OK", "Less is more"), (200, "Less is more".into()));
        assert_eq!(quote("302 Found\r\nLocation: /elsewhere", ""), failure);
        assert_eq!(quote("500 Oops", "a secret"), failure);
        assert!(service.log().contains("it answered 302 Found"), "{}", service.log());
    });
}

#[test]
fn requests_are_logged_and_counted_by_route() {
    limited(|| {
        let service = Service::start(&[PATIENT]);
        assert_eq!(service.get("/health"), (200, "ok".into()));
        for path in ["/notes/7", "/notes/8", "/made/up"] {
            assert_eq!(service.get(path).0, 404);
        }
        service.wait_for_metric(r#"http_request_duration_seconds_count{route="/notes/{id}",status="404"}"#, 2);
        service.wait_for_metric(r#"http_request_duration_seconds_count{route="none",status="404"}"#, 1);
        assert!(service.get("/metrics").1.contains("\ngosched_goroutines"));
        let log = service.log();
        assert!(log.lines().any(|line| line.contains(r#"path="/notes/8""#) && line.contains("status=404")), "{log}");
    });
}
