//! Calls that are merged.

use gosched::chan::{self, Sender};
use gosched::context::{Context, Error};
use gosched::sync::SingleFlight;
use gosched::{JoinHandle, go};

use crate::patience::everywhere;
use crate::until_parked;

type Flights = SingleFlight<String, u32>;

/// Starts a caller, and returns once it waits.
fn caller<T: Send + 'static>(flights: &Flights, f: impl FnOnce(Flights) -> T + Send + 'static) -> JoinHandle<T> {
    let flights = flights.clone();
    let caller = go(move || f(flights));
    until_parked(caller.id());
    caller
}

/// A caller whose function returns what it is sent, and panics if the sender is dropped.
fn leader(flights: &Flights) -> (Sender<u32>, JoinHandle<u32>) {
    let (answer, answered) = chan::bounded(0);
    (answer, caller(flights, move |flights| flights.run("key".into(), || answered.recv().expect("no answer"))))
}

fn follower(flights: &Flights) -> JoinHandle<u32> {
    caller(flights, |flights| flights.run("key".into(), || unreachable!()))
}

#[test]
fn overlapping_calls_share_one_value_until_the_key_is_forgotten() {
    everywhere(|| {
        let flights = Flights::new();
        let (answer_old, old_leader) = leader(&flights);
        let old_follower = follower(&flights);
        assert_eq!(flights.run("other".into(), || 9), 9);
        flights.forget("key");
        let (answer_new, new_leader) = leader(&flights);
        answer_old.send(1).unwrap();
        assert_eq!([old_leader, old_follower].map(|caller| caller.join().unwrap()), [1, 1]);
        let new_follower = follower(&flights);
        answer_new.send(2).unwrap();
        assert_eq!([new_leader, new_follower].map(|caller| caller.join().unwrap()), [2, 2]);
        assert_eq!(flights.run("key".into(), || 3), 3);
    });
}

#[test]
#[cfg(panic = "unwind")]
fn a_panic_reaches_every_caller_and_leaves_the_key_usable() {
    everywhere(|| {
        let flights = Flights::new();
        let (answer, leader) = leader(&flights);
        let follower = follower(&flights);
        drop(answer);
        let apart = flights.clone();
        let apart = go(move || apart.run_context(&Context::background(), "apart".into(), |_| panic!("no answer")));
        for panic in [leader.join().unwrap_err(), follower.join().unwrap_err(), apart.join().unwrap_err()] {
            assert!(panic.downcast::<String>().unwrap().contains("no answer"));
        }
        assert_eq!(flights.run("key".into(), || 3), 3);
    });
}

#[test]
fn a_call_goes_on_until_its_last_caller_gives_up() {
    everywhere(|| {
        let flights = Flights::new();
        let (show, shown) = chan::bounded(0);
        let (_answer, answered) = chan::bounded::<u32>(0);
        let (first, cancel_first) = Context::background().with_value(5u8).with_cancel();
        let (second, cancel_second) = Context::background().with_cancel();
        let work = move |ctx| show.send(ctx).map_or(0, |()| answered.recv().unwrap_or(0));
        let first = caller(&flights, move |flights| flights.run_context(&first, "key".into(), work));
        let second = caller(&flights, move |flights| flights.run_context(&second, "key".into(), |_| unreachable!()));
        let own: Context = shown.recv().unwrap();
        cancel_first.cancel();
        assert_eq!(first.join().unwrap(), Err(Error::Canceled));
        assert_eq!((own.err(), own.value::<u8>()), (None, Some(&5)));
        cancel_second.cancel();
        assert_eq!(second.join().unwrap(), Err(Error::Canceled));
        assert_eq!(own.err(), Some(Error::Canceled));
        assert_eq!(flights.run_context(&Context::background(), "key".into(), |_| 3), Ok(3));
    });
}
