// Uses the whole of the API under the name `crossbeam_channel`, and notes what it sees.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{
    IntoIter, Iter, ReadyTimeoutError, Receiver, RecvError, RecvTimeoutError, Select, SelectTimeoutError,
    SelectedOperation, SendError, SendTimeoutError, Sender, TryIter, TryReadyError, TryRecvError, TrySelectError,
    TrySendError, after, at, bounded, never, select, select_biased, tick, unbounded,
};

const NEVER: Receiver<u8> = never();
static SHARED_NEVER: Receiver<String> = never();
const MOMENT: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Notes(Vec<String>);

impl Notes {
    fn see(&mut self, value: impl Debug) {
        self.0.push(format!("{value:?}"));
    }

    fn error(&mut self, error: impl Error + Copy + Eq + Send + Sync) {
        self.0.push(format!("{error} | {error:>60} | {error:?} | {error:#?}"));
    }
}

pub fn run() -> Vec<String> {
    let mut notes = Notes::default();
    for part in [errors, ends, timers, dynamic, grammar, borrows] {
        part(&mut notes);
    }
    notes.0
}

fn errors(notes: &mut Notes) {
    #[derive(Clone, Copy, PartialEq, Eq)]
    struct Opaque;

    notes.error(SendError(Opaque));
    for error in [TrySendError::Full(1), TrySendError::Disconnected(2), SendError(3).into()] {
        notes.error(error);
        notes.see((error.is_full(), error.is_disconnected(), error.into_inner()));
    }
    for error in [SendTimeoutError::Timeout(1), SendTimeoutError::Disconnected(2), SendError(3).into()] {
        notes.error(error);
        notes.see((error.is_timeout(), error.is_disconnected(), error.into_inner()));
    }
    for error in [TryRecvError::Empty, TryRecvError::Disconnected, RecvError.into()] {
        notes.error(error);
        notes.see((error.is_empty(), error.is_disconnected()));
    }
    for error in [RecvTimeoutError::Timeout, RecvTimeoutError::Disconnected, RecvError.into()] {
        notes.error(error);
        notes.see((error.is_timeout(), error.is_disconnected()));
    }
    notes.error(RecvError);
    notes.error(TrySelectError);
    notes.error(SelectTimeoutError);
    notes.see((TryReadyError, ReadyTimeoutError, SendError(4).into_inner()));
}

fn ends(notes: &mut Notes) {
    fn shareable(_: &(impl Clone + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe)) {}
    fn fused(iterator: impl FusedIterator + Send + Debug) -> String {
        format!("{iterator:?}")
    }

    shareable(&unbounded::<Cell<u8>>());
    let (tx, rx): (Sender<u8>, Receiver<u8>) = bounded(3);
    notes.see((tx.send(1), tx.send_timeout(2, MOMENT), tx.send_deadline(3, Instant::now()), tx.try_send(4)));
    notes.see((&tx, tx.len(), tx.is_empty(), tx.is_full(), tx.capacity(), tx.same_channel(&tx.clone())));
    notes.see((&rx, rx.recv(), rx.recv_timeout(MOMENT), rx.recv_deadline(Instant::now()), rx.try_recv()));
    let (borrowed, eager, owned): (Iter<u8>, TryIter<u8>, IntoIter<u8>) =
        (rx.iter(), rx.try_iter(), rx.clone().into_iter());
    notes.see((fused(borrowed), eager, fused(owned), fused((&rx).into_iter()), rx.same_channel(&bounded(3).1)));
}

fn timers(notes: &mut Notes) {
    let far = Duration::from_secs(1_000);
    for rx in [after(far), after(Duration::ZERO), after(Duration::MAX), at(Instant::now()), tick(far), never()] {
        notes.see((rx.len(), rx.is_empty(), rx.is_full(), rx.capacity(), rx.same_channel(&never())));
        notes.see((rx.same_channel(&rx.clone()), rx.try_recv().map(drop), rx.recv_timeout(MOMENT)));
    }
    notes.see((NEVER.try_recv(), SHARED_NEVER.try_recv()));
}

fn dynamic(notes: &mut Notes) {
    fn shareable(_: &(impl Clone + Default + Send + Sync + Unpin)) {}

    let (tx, rx) = bounded(1);
    let mut select = Select::new_biased();
    shareable(&select);
    notes.see((select.try_select().map(drop), select.try_ready(), select.recv(&rx), select.send(&tx), &select));
    let operation: SelectedOperation<'_> = select.select();
    notes.see((format!("{operation:?}"), operation.index(), operation.send(&tx, 5)));
    notes.see((select.ready(), select.ready_timeout(MOMENT), select.ready_deadline(Instant::now())));
    notes.see(select.clone().select_timeout(MOMENT).map(|operation| operation.recv(&rx)));
    select.remove(1);
    notes.see((select.select_deadline(Instant::now()).map(drop), select.ready_timeout(MOMENT), select.recv(&rx)));
}

fn grammar(notes: &mut Notes) {
    macro_rules! forwarded {
        ($channel:expr, $pattern:pat, $body:expr) => {
            select! { recv($channel) -> $pattern => $body, recv(NEVER) -> _ => unreachable!() }
        };
    }

    let (tx, rx) = unbounded::<Box<dyn Debug + Send>>();
    let shared = Arc::new(rx.clone());
    let nested = &&rx;
    notes.see((select!(default => 1), select!(default() => 2), select! { default(MOMENT,) => 3, }));
    notes.see(select! { send(tx, Box::new("coerced"),) -> sent => { sent } recv(rx,) -> _ => panic!() });
    notes.see(select! { default => None, recv(shared) -> got => match got { Ok(got) => Some(got), Err(_) => return }, });
    notes.see(
        select_biased! { send(&tx, Box::new(1)) -> (Ok(()) | Err(_)) => { 1_i32 }.pow(2), recv(nested) -> _ => 0 },
    );
    notes.see(forwarded!(*shared, ref got, got.is_ok()));
    let mut rounds = 0;
    notes.see(loop {
        rounds += 1;
        crossbeam_channel::select! {
            recv(if rounds < 3 { never() } else { after(Duration::ZERO) }) -> _ => break rounds,
            recv(Some(&rx).filter(|_| rounds > 9).unwrap_or(&never())) -> _ => return,
            default => continue,
        }
    });
}

fn borrows(notes: &mut Notes) {
    struct Producer {
        tx: Sender<u8>,
        stop: Receiver<u8>,
        count: u8,
    }

    impl Producer {
        fn next(&mut self) -> u8 {
            self.count += 1;
            self.count
        }
    }

    let (tx, rx) = bounded(1);
    let (_, stop) = bounded(0);
    let mut producer = Producer { tx, stop, count: 0 };
    for _ in 0..2 {
        select_biased! {
            recv(producer.stop) -> _ => producer.stop = never(),
            send(producer.tx, producer.next()) -> sent => notes.see((sent, producer.next())),
        }
    }
    let kept = String::from("a losing arm keeps its value");
    let (full, _unread) = bounded(0);
    select! {
        send(full, kept) -> _ => {},
        recv(rx) -> got => { drop(rx); notes.see((got, kept)) },
    }
}
