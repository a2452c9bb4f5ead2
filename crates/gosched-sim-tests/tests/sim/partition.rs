use std::thread::sleep;
use std::time::Duration;

use gosched::context::Context;
use gosched::sim::{self, Host};
use gosched_http::{Body, Response, Server};

#[gosched::test(sim, seeds = 100)]
fn a_request_outlasts_a_short_partition() {
    let (client, web) = (Host::current(), Host::new("web"));
    web.go(|| Server::bind("0.0.0.0:80")?.serve(&Context::background(), |_| Response::new(Body::from("hello"))));
    sim::settle(); // It is listening now.

    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(30)));
    let agent = config.build().new_agent();
    let get = move || agent.get("http://web/").call()?.body_mut().read_to_string();

    sim::partition(&client, &web);
    assert!(matches!(get(), Err(ureq::Error::Timeout(_))));

    let request = gosched::go(get);
    sleep(Duration::from_secs(20));
    sim::heal(&client, &web);
    assert_eq!(request.join().unwrap().unwrap(), "hello");

    web.crash(); // Otherwise the server would be left running, which is a leak.
}
