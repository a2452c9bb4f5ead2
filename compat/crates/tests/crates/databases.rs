//! `redis`, `postgres` and `r2d2`, against real servers.

use std::sync::Barrier;
use std::time::{Duration, Instant, SystemTime};

use postgres::NoTls;
use r2d2_postgres::PostgresConnectionManager;
use redis::Commands;

use crate::support::{eventually, procs};
use crate::{FEW_THREADS, at_once, within_threads};

/// Ten times what a second's wait should take. One client after another would take far longer.
const SLOW: Duration = Duration::from_secs(20);

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this suite with .ci/compat"))
}

fn redis_connection() -> redis::Connection {
    redis::Client::open(server("COMPAT_REDIS_URL")).unwrap().get_connection().unwrap()
}

fn postgres_settings() -> postgres::Config {
    server("COMPAT_POSTGRES_URL").parse().unwrap()
}

#[test]
fn a_thousand_redis_clients_wait_a_second_together() {
    within_threads(FEW_THREADS, procs(2), || {
        let start = Instant::now();
        let popped: Vec<Option<[String; 2]>> = at_once(1000, |_| redis_connection().blpop("empty", 1.0).unwrap());
        assert_eq!(popped, vec![None; 1000]);
        assert!((Duration::from_secs(1)..SLOW).contains(&start.elapsed()));
    });
}

#[test]
fn each_of_a_thousand_blocked_redis_clients_gets_one_value() {
    within_threads(FEW_THREADS, procs(2), || {
        let queue = format!("queue{}", std::process::id());
        let pusher = gosched::go({
            let (queue, mut connection) = (queue.clone(), redis_connection());
            move || {
                eventually(|| connection.get::<_, Option<usize>>(format!("{queue}:ready")).unwrap() == Some(1000));
                connection.rpush::<_, _, ()>(queue, Vec::from_iter(0..1000)).unwrap();
            }
        });
        let mut values = at_once(1000, |_| {
            let mut connection = redis_connection();
            connection.incr::<_, _, ()>(format!("{queue}:ready"), 1).unwrap();
            connection.blpop::<_, (String, usize)>(&queue, 0.0).unwrap().1
        });
        pusher.join().unwrap();
        values.sort_unstable();
        assert_eq!(values, Vec::from_iter(0..1000));
    });
}

#[test]
fn a_redis_read_timeout_fires() {
    within_threads(FEW_THREADS, procs(1), || {
        at_once(100, |_| {
            let mut connection = redis_connection();
            connection.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
            assert!(connection.blpop::<_, ()>("empty", 0.0).unwrap_err().is_timeout());
        });
    });
}

#[test]
fn eighty_pooled_postgres_connections_wait_a_second_together() {
    within_threads(FEW_THREADS, procs(2), || {
        let (start, manager) = (Instant::now(), PostgresConnectionManager::new(postgres_settings(), NoTls));
        let pool = r2d2::Pool::builder().max_size(80).build(manager).unwrap();
        let echoes = at_once(80, |number| {
            let row = pool.get().unwrap().query_one("SELECT $1::int8, pg_sleep(1)", &[&(number as i64)]).unwrap();
            row.get::<_, i64>(0)
        });
        assert_eq!(echoes, Vec::from_iter(0..80));
        assert!(start.elapsed() < SLOW);
    });
}

#[test]
fn two_thousand_goroutines_share_eight_postgres_connections() {
    within_threads(FEW_THREADS, procs(2), || {
        let manager = PostgresConnectionManager::new(postgres_settings(), NoTls);
        let pool = r2d2::Pool::builder().max_size(8).build(manager).unwrap();
        let echoes = at_once(2000, |number| {
            pool.get().unwrap().query_one("SELECT $1::int8", &[&(number as i64)]).unwrap().get::<_, i64>(0)
        });
        assert_eq!(echoes, Vec::from_iter(0..2000));
    });
}

/// Each client has a Tokio runtime inside it, which panics if it finds another on its thread.
#[test]
fn fifty_postgres_clients_overlap_on_one_p() {
    within_threads(FEW_THREADS, procs(1), || {
        let connected = Barrier::new(50);
        let spans = at_once(50, |_| {
            let mut client = postgres_settings().connect(NoTls).unwrap();
            connected.wait();
            let row = client.query_one("SELECT now(), pg_sleep(0.2), clock_timestamp()", &[]).unwrap();
            row.get::<_, SystemTime>(0)..row.get::<_, SystemTime>(2)
        });
        let running_at = |moment| spans.iter().filter(|span| span.contains(moment)).count();
        let most = spans.iter().map(|span| running_at(&span.start)).max().unwrap();
        assert!(most > FEW_THREADS, "only {most} queries overlapped");
    });
}
