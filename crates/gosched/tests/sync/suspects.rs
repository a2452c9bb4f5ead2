use gosched::debug::suspects;
use gosched::{Builder, chan, go, select, sleep};

use crate::support::{TIME_LIMIT, eventually, procs};
use crate::{reports_of, until_parked};

#[test]
fn long_waits_are_listed_as_guesses_with_who_was_last_at_the_other_end() {
    let reports = reports_of(procs(2), || {
        let (tx, rx) = chan::unbounded();
        let (ended_tx, ended_rx) = chan::unbounded();
        let produce = move || (tx.send(1), sleep(TIME_LIMIT));
        let producer = Builder::new().name("producer").go(produce).unwrap().id();
        until_parked(producer);
        let _open = go(move || (ended_tx.send(1), ended_tx)).join();
        let selected = rx.clone();
        assert_eq!((rx.recv(), ended_rx.recv()), (Ok(1), Ok(1)));
        let timed = rx.clone();
        go(move || timed.recv_timeout(TIME_LIMIT));
        let waiters = [
            (go(move || rx.recv()).id(), Some(producer)),
            (go(move || select! { recv(selected) -> n => n, recv(chan::never()) -> n => n }).id(), Some(producer)),
            (go(move || ended_rx.recv()).id(), None),
        ];
        eventually(|| {
            sleep(crate::support::ms(100));
            suspects().len() == 3
        });
        let suspects = suspects();
        let mut found: Vec<_> = suspects.iter().map(|s| (s.goroutine().id(), s.last_seen().map(|g| g.id()))).collect();
        found.sort_by_key(|found| waiters.iter().position(|waiter| waiter.0 == found.0));
        assert_eq!(found, waiters);
        let text = suspects.to_string();
        assert!(
            text.contains("guesses") && text.contains("\"producer\" [sleep]") && text.contains("has ended"),
            "{text}"
        );
    });
    assert_eq!(reports, ["", ""]);
}
