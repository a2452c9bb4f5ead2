//! `rusqlite`, `rayon`, `std::process` and `env_logger`.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::Barrier;

use rayon::prelude::*;
use rusqlite::Connection;

use crate::support::{TIME_LIMIT, procs};
use crate::{FEW_THREADS, at_once, preempted, within_threads};

#[test]
fn writers_wait_for_a_locked_sqlite_database_without_a_thread_each() {
    within_threads(50, procs(2), || {
        let directory = tempfile::tempdir().unwrap();
        let open = || {
            let connection = Connection::open(directory.path().join("db")).unwrap();
            connection.busy_timeout(TIME_LIMIT).unwrap();
            connection.pragma_update(None, "synchronous", "off").unwrap();
            connection
        };
        let owner = open();
        owner.execute_batch("PRAGMA journal_mode = wal; CREATE TABLE numbers (number); BEGIN IMMEDIATE").unwrap();
        let owner = gosched::go(move || {
            std::thread::sleep(crate::support::ms(300));
            owner.execute_batch("COMMIT").unwrap();
            owner
        });
        at_once(200, |number| open().execute("INSERT INTO numbers VALUES (?)", [number as i64]).unwrap());
        let sum = owner.join().unwrap().query_row("SELECT sum(number) FROM numbers", [], |row| row.get(0));
        assert_eq!(sum, Ok((0..200).sum::<i64>()));
    });
}

/// SQLite guards its allocator with a pthread mutex, so goroutines are preempted while they hold one.
#[test]
fn sqlite_connections_under_preemption_never_deadlock() {
    const SUM: &str =
        "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < ?) SELECT sum(n) FROM up";
    for _ in 0..10 {
        within_threads(50, preempted(), || {
            at_once(400, |number| {
                let (connection, last) = (Connection::open_in_memory().unwrap(), 1000 + number as i64);
                assert_eq!(connection.query_row(SUM, [last], |row| row.get(0)), Ok(last * (last + 1) / 2));
            });
        });
    }
}

fn sum_in_parallel(pool: &rayon::ThreadPool) {
    at_once(1000, |number| {
        let last = 1000 + number;
        assert_eq!(pool.install(|| (1..=last).into_par_iter().sum::<usize>()), last * (last + 1) / 2);
    });
}

#[test]
fn a_thousand_goroutines_wait_for_rayon() {
    within_threads(FEW_THREADS, procs(2), || {
        sum_in_parallel(&rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    });
}

#[test]
fn rayons_workers_can_be_goroutines() {
    within_threads(FEW_THREADS, procs(2), || {
        let start = |worker: rayon::ThreadBuilder| gosched::Builder::new().go(|| worker.run()).map(drop);
        sum_in_parallel(&rayon::ThreadPoolBuilder::new().num_threads(64).spawn_handler(start).build().unwrap());
    });
}

#[test]
fn two_hundred_child_processes_are_read_and_waited_for_together() {
    within_threads(50, procs(2), || {
        let started = Barrier::new(200);
        at_once(200, |number| {
            let mut command = Command::new("sh");
            command.args(["-c", r#"read -r line; echo "$line"; exec >&-; sleep 0.5; exit 3"#]);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            started.wait();
            writeln!(child.stdin.take().unwrap(), "{number}").unwrap();
            let mut echo = String::new();
            child.stdout.take().unwrap().read_to_string(&mut echo).unwrap();
            assert_eq!((echo, child.wait().unwrap().code()), (format!("{number}\n"), Some(3)));
        });
    });
}

#[test]
fn a_hundred_commands_give_their_output_together() {
    within_threads(50, procs(2), || {
        at_once(100, |number| {
            let script = r#"sleep 0.5; echo "$0"; echo complaint >&2"#;
            let output = Command::new("sh").args(["-c", script, &number.to_string()]).output().unwrap();
            assert_eq!((output.stdout, output.stderr), (format!("{number}\n").into(), b"complaint\n".into()));
        });
    });
}

#[test]
fn env_logger_writes_whole_lines_from_ten_thousand_goroutines() {
    within_threads(FEW_THREADS, preempted(), || {
        let (mut log, everyone) = (std::io::pipe().unwrap(), Barrier::new(10_000));
        let target = env_logger::Target::Pipe(Box::new(log.1));
        env_logger::Builder::new().filter_level(log::LevelFilter::Info).format_target(false).target(target).init();
        let line = |number| format!("[INFO ] goroutine {number:05}");
        let reader = gosched::go(move || {
            let mut bytes = vec![0; 10_000 * (line(0).len() + 1)];
            log.0.read_exact(&mut bytes).unwrap();
            String::from_utf8(bytes).unwrap()
        });
        at_once(10_000, |number| (log::info!("goroutine {number:05}"), everyone.wait()));
        let lines: HashSet<_> = reader.join().unwrap().lines().map(str::to_owned).collect();
        assert!(lines == (0..10_000).map(line).collect());
    });
}
