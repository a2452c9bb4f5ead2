use super::*;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;

/// Serves a site on loopback. `respond` gets a path and gives a status with its headers, and a body; or keeps silent.
fn site(respond: impl Fn(&str) -> Option<(String, String)> + Clone + Send + 'static) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let start = parse(&listener.local_addr().unwrap().to_string()).unwrap();
    go(move || {
        for stream in listener.incoming() {
            let (stream, respond) = (stream.unwrap(), respond.clone());
            go(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    let path = line.strip_prefix("GET ").and_then(|rest| rest.split(' ').next());
                    if let Some((head, body)) = path.and_then(&respond) {
                        let response = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
                        let _ = (&stream).write_all(response.as_bytes());
                    }
                }
            });
        }
    });
    start
}

fn html(body: impl Into<String>) -> Option<(String, String)> {
    Some(("200 OK\r\nContent-Type: text/html; charset=utf-8".into(), body.into()))
}

fn bare(head: impl Into<String>) -> Option<(String, String)> {
    Some((head.into(), String::new()))
}

/// The crawl's complaint, and its lines in order, with paths for URLs.
fn run(start: &Url, limits: Limits) -> (Option<String>, Vec<String>) {
    let mut out = Vec::new();
    let complaint = crawl(start.clone(), limits, &mut out).err().map(|error| error.to_string());
    let mut lines: Vec<_> = out.lines().map(|line| line.unwrap().replace(start.as_str(), "/")).collect();
    lines.sort();
    (complaint, lines)
}

#[gosched::test]
fn each_page_is_fetched_once_however_it_is_linked() {
    let start = site(|path| match path {
        "/" => html("<A HREF=dir/one><a href='/dir/one#top'><a href=moved><a href=text><!-- <a href=no> -->"),
        "/dir/one" => html(r#"<a href="../"><a href=" t wo?a&amp;b "><script>"<a href=no>"</script><a href=/gone>"#),
        "/dir/t%20wo?a&b" | "/new" => html("<a href='mailto:a@b'><a href='http://['>"),
        "/moved" => bare("301 Moved\r\nLocation: /new"),
        "/text" => Some(("200 OK\r\nContent-Type: text/plain".into(), "<a href=no>".into())),
        _ => bare("404 Not Found"),
    });
    let (complaint, lines) = run(&start, LIMITS);
    let found = ["200 /", "200 /dir/one", "200 /dir/t%20wo?a&b", "200 /new", "200 /text", "301 /moved", "404 /gone"];
    assert_eq!((complaint.unwrap().as_str(), lines), ("1 of 7 pages are broken", found.map(String::from).into()));
}

#[gosched::test]
fn no_link_or_redirect_leads_to_another_server() {
    let neighbour = TcpListener::bind("127.0.0.1:0").unwrap();
    let other = neighbour.local_addr().unwrap();
    let start = site(move |path| match path {
        "/" => html(format!(
            r"<a href=http://{other}/><a href=//{other}><a href=\\{other}><a href=//me@{other}><a href=away>"
        )),
        _ => bare(format!("302 Found\r\nLocation: http://{other}/")),
    });
    assert_eq!(run(&start, LIMITS), (None, vec!["200 /".into(), "302 /away".into()]));
    neighbour.set_nonblocking(true).unwrap();
    assert_eq!(neighbour.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[gosched::test]
fn an_endless_site_and_a_silent_one_are_given_up_on() {
    let endless = site(|path| html(format!("<a href={path}a><a href={path}b>")));
    assert!(run(&endless, Limits { pages: 200, ..LIMITS }).0.unwrap().contains("more than 200 pages"));
    let (complaint, lines) = run(&site(|_| None), Limits { time_for_a_page: Duration::from_millis(50), ..LIMITS });
    assert_eq!(complaint.unwrap(), "1 of 1 pages are broken");
    assert!(lines[0].starts_with("ERR / "), "{lines:?}");
}

#[test]
fn addresses_are_read_as_people_type_them() {
    for address in ["localhost:8080", " localhost:8080/\n", "HTTP://LocalHost:8080/#top"] {
        assert_eq!(parse(address).unwrap().as_str(), "http://localhost:8080/");
    }
    for (address, complaint) in [("", "not an address"), ("localhost:port", "port"), ("https://localhost", "only http")]
    {
        assert!(parse(address).unwrap_err().to_string().contains(complaint));
    }
}
