//! `in_current_span` under a global subscriber, of which a process has only one.

#[path = "../../crates/gosched/tests/support/mod.rs"]
mod support;

use std::sync::{Barrier, Mutex};

use gosched::debug::in_current_span;
use gosched::go;
use tracing::{Event, Id, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

static WATCHED: Mutex<Option<Id>> = Mutex::new(None);
static CLOSED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
static STEP: Barrier = Barrier::new(2);

/// At each event it holds another goroutine's span, until that goroutine has closed it.
struct Watcher;

impl Layer<Registry> for Watcher {
    fn on_event(&self, _: &Event<'_>, context: Context<'_, Registry>) {
        let id = WATCHED.lock().unwrap().clone().unwrap();
        let _held = context.span(&id).unwrap();
        STEP.wait();
        STEP.wait();
    }

    fn on_close(&self, id: Id, context: Context<'_, Registry>) {
        CLOSED.lock().unwrap().push(context.span(&id).unwrap().name());
    }
}

#[test]
fn a_parent_closes_when_a_layer_is_the_last_to_hold_its_child() {
    tracing::subscriber::set_global_default(Registry::default().with(Watcher)).unwrap();
    support::run(support::procs(2), || {
        let child = info_span!("parent").in_scope(|| info_span!("child"));
        *WATCHED.lock().unwrap() = child.id();
        let watcher = go(in_current_span(|| tracing::info!("look")));
        STEP.wait();
        drop(child);
        STEP.wait();
        watcher.join().unwrap();
    });
    assert_eq!(*CLOSED.lock().unwrap(), ["child", "parent"]);
}
