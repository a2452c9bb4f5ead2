use std::io::{ErrorKind, read_to_string};
use std::sync::Arc;

use gosched_http::rustls::pki_types::PrivateKeyDer;
use gosched_http::rustls::server::WebPkiClientVerifier;
use gosched_http::rustls::{ClientConfig, ServerConfig};
use gosched_http::{Request, RequestExt, Tls};

use crate::common::*;
use crate::support::{limited, ms};

#[test]
fn a_large_body_goes_both_ways_and_the_stream_ends_properly() {
    test(|| {
        let identity = Identity::new();
        let running =
            start(server().tls(identity.tls()), |request: Request| text(read_to_string(request.into_body()).unwrap()));
        let body = "0123456".repeat(1 << 20);
        let mut client = identity.connect(&running);
        client.send(format!("PUT / HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        assert!(client.reply().body == body);
        client.assert_closed();
    });
}

#[test]
fn the_context_ends_when_the_client_leaves() {
    test(|| {
        let identity = Identity::new();
        let (handler, contexts, _release) = waiting();
        let running = start(server().tls(identity.tls()), handler);
        let mut client = identity.connect(&running);
        client.ask("/wait");
        let ctx = contexts.recv().unwrap();
        assert_eq!(ctx.err(), None);
        drop(client);
        wait_for_end(&ctx);
    });
}

#[test]
fn a_handshake_that_stalls_is_dropped() {
    test(|| {
        let running = start(server().tls(Identity::new().tls()).head_timeout(ms(200)), say_path);
        let mut silent = running.connect();
        let mut halfway = running.connect();
        halfway.send([0x16, 3, 1, 2, 0, 1]);
        silent.assert_closed();
        halfway.assert_closed();
    });
}

#[test]
fn plain_http_is_told_of_its_mistake() {
    test(|| {
        let running = start(server().tls(Identity::new().tls()), say_path);
        let mut client = running.connect();
        let reply = client.get("/secret");
        assert_eq!((reply.status, &*reply.body), (400, "This port serves HTTPS, and the request was plain HTTP.\n"));
        client.assert_closed();
    });
}

#[test]
fn a_handler_sees_the_clients_certificate() {
    test(|| {
        let key = |identity: &Identity| PrivateKeyDer::try_from(identity.0.signing_key.serialize_der()).unwrap();
        let chain = |identity: &Identity| vec![identity.0.cert.der().clone()];
        let ours = Identity::new();
        let theirs = Identity::new();
        let verifier = WebPkiClientVerifier::builder(Arc::new(theirs.roots())).build().unwrap();
        let config = ServerConfig::builder().with_client_cert_verifier(verifier);
        let expected = chain(&theirs);
        let running = start(server().tls(config.with_single_cert(chain(&ours), key(&ours)).unwrap()), move |request| {
            text((request.peer().unwrap().certificates() == expected).to_string())
        });
        let config = ClientConfig::builder().with_root_certificates(ours.roots());
        let config = config.with_client_auth_cert(chain(&theirs), key(&theirs)).unwrap();
        assert_eq!(connect_securely(config, &running).get("/").body, "true");
    });
}

#[test]
fn bad_files_are_named_with_what_is_wrong() {
    limited(|| {
        let folder = tempfile::tempdir().unwrap();
        let identity = Identity::new();
        let chain = identity.0.cert.pem();
        let key = identity.0.signing_key.serialize_pem();
        let files = [
            ("both", format!("{key}{chain}")),
            ("cut", chain[..100].to_owned()),
            ("junk", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n".to_owned()),
            ("other", Identity::new().0.signing_key.serialize_pem()),
            ("chain", chain),
            ("key", key),
        ];
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let load = |chain, key| Tls::from_pem_files(folder.path().join(chain), folder.path().join(key));
        let problem =
            |chain, key| load(chain, key).unwrap_err().to_string().replace(folder.path().to_str().unwrap(), "");
        load("both", "both").unwrap();
        assert_eq!(load("chain", "none").unwrap_err().kind(), ErrorKind::NotFound);
        assert!(problem("chain", "none").starts_with("cannot read /none: "));
        assert_eq!(problem("key", "chain"), "/key has no certificate in PEM form");
        assert_eq!(problem("chain", "chain"), "/chain has no unencrypted private key in PEM form");
        assert_eq!(problem("cut", "key"), "/cut is cut short: a BEGIN line has no END line");
        assert_eq!(problem("chain", "other"), "the key in /other does not belong to the first certificate in /chain");
        assert!(problem("junk", "key").starts_with("the first certificate in /junk cannot be used: "));
    });
}
