//! What the store must survive: partitions and resets while a client adds, and then the loss of the primary.

use std::thread::sleep;
use std::time::Duration;

use gosched::sim::{self, Host};

use crate::store::{self, Bug, Server};

pub fn nothing_acknowledged_is_lost_or_counted_twice(bug: Option<Bug>) {
    let (client, primary, backup) = (Host::current(), Host::new("primary"), Host::new("backup"));
    primary.go(move || Server::new(Some("backup:7000"), bug).serve("0.0.0.0:7000"));
    backup.go(move || Server::new(None, bug).serve("0.0.0.0:7000"));

    let amounts = [100, 2_000, 30_000];
    gosched::scope(|scope| {
        scope.go(|| disturb(&client, &primary));
        scope.go(|| disturb(&primary, &backup));
        for (id, amount) in (1..).zip(amounts) {
            store::add("primary:7000", id, amount);
        }
    });

    primary.crash();
    assert_eq!(store::get("backup:7000"), amounts.iter().sum::<u64>(), "the backup's total");
    backup.crash();
}

/// Does one thing to the network between two hosts. `fastrand` follows the seed, which so decides what and when.
fn disturb(a: &Host, b: &Host) {
    sleep(Duration::from_millis(fastrand::u64(..100)));
    if fastrand::bool() {
        sim::reset(a, b);
    } else {
        sim::partition(a, b);
        sleep(Duration::from_millis(fastrand::u64(..5000)));
        sim::heal(a, b);
    }
}
