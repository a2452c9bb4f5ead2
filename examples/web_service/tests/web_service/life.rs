//! Starting and stopping.

use std::io::{Read, read_to_string};
use std::net::TcpListener;
use std::sync::Arc;

use gosched_http::rustls;
use tungstenite::protocol::frame::coding::CloseCode;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::chat::close_code;
use crate::service::{PATIENT, Service, Upstream, client_settings, command, read_head, reply};
use crate::support::limited;

#[test]
fn bad_settings_are_explained() {
    limited(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("prose"), "Neither a database nor a certificate").unwrap();
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let listen_on_taken = format!("--listen={}", taken.local_addr().unwrap());
        for (arguments, complaint) in [
            ("--listen=8080", "cannot listen on \"8080\""),
            (&listen_on_taken, "Address already in use"),
            ("--database=prose", "cannot use the SQLite file \"prose\": file is not a database"),
            ("--database=no/such/folder", "cannot use the SQLite file \"no/such/folder\""),
            ("--database=", "needs a file's path"),
            ("--database=mysql://me:secret@127.0.0.1", "not mysql://"),
            ("--database=postgres://me:secret@127.0.0.1:port", "the database's URL is not valid"),
            ("--upstream=127.0.0.1:1", "begins with http://"),
            ("--timeout-ms=0", "--timeout-ms"),
            ("--pool-size=0", "--pool-size"),
            ("--tls-key=prose", "--tls-certificate"),
            ("--tls-certificate=missing --tls-key=prose", "cannot read missing"),
            ("--tls-certificate=prose --tls-key=prose", "prose has no certificate"),
        ] {
            let output = command(&folder).args(arguments.split(' ')).output().unwrap();
            let said = String::from_utf8(output.stderr).unwrap();
            assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}: {said}");
            assert!(said.contains(complaint) && !said.contains("secret"), "{arguments}: {said}");
        }
    });
}

#[test]
fn it_serves_https_from_pem_files() {
    limited(|| {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let files = ["chain.pem", "key.pem"].map(|name| folder.path().join(name).display().to_string());
        std::fs::write(&files[0], identity.cert.pem()).unwrap();
        std::fs::write(&files[1], identity.signing_key.serialize_pem()).unwrap();
        let mut service = Service::start(&[PATIENT, "--tls-certificate", &files[0], "--tls-key", &files[1]]);
        assert!(service.url.starts_with("https://"));

        #[allow(deprecated, reason = "only ring is built")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(identity.cert.der()).to_owned()]);
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build();
        service.agent = client_settings().tls_config(tls).build().new_agent();
        assert_eq!(service.post("in private"), (201, r#"{"id":1,"text":"in private"}"#.into()));
    });
}

#[test]
fn sigterm_closes_what_is_idle_and_lets_requests_finish() {
    limited(|| {
        let upstream = Upstream::new();
        let mut service = Service::start(&[PATIENT, &upstream.argument()]);
        let [mut member] = service.join_chat();
        let mut idle = service.ask("GET /nothing");
        assert_eq!(read_head(&idle)[0], "HTTP/1.1 404 Not Found");
        let busy = service.ask("GET /quote");
        let call = upstream.next_call();

        service.terminate();
        assert_eq!(idle.read(&mut [0]).unwrap(), 0);
        assert_eq!(close_code(&mut member), CloseCode::Away);
        drop((idle, member));
        assert_eq!(service.child.try_wait().unwrap(), None);

        reply(call, "200 OK", "Better late");
        let response = read_to_string(busy).unwrap();
        assert!(response.starts_with("HTTP/1.1 200 OK") && response.ends_with("Better late"), "{response}");
        assert!(service.child.wait().unwrap().success());
    });
}
