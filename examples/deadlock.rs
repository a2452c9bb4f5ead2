//! Two transfers lock the same two accounts in opposite orders, while a heartbeat runs beside them.
//!
//! The detector reports the cycle and ends both transfers, and the program goes on. With the argument `asleep` it then
//! waits for a message that nobody can send, which ends the process with status 2.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Barrier, PoisonError};
use std::time::Duration;

use gosched::context::Context;
use gosched::sync::Mutex;
use gosched::{Builder, Deadlock, chan, go, select};

static ACCOUNTS: [Mutex<i64>; 2] = [const { Mutex::new(100) }; 2];
static BEATS: AtomicU32 = AtomicU32::new(0);

fn transfer(from: usize, to: usize, amount: i64) {
    /// Makes the bad luck certain.
    static BOTH_HOLD_ONE: Barrier = Barrier::new(2);
    let mut from = ACCOUNTS[from].lock().unwrap();
    BOTH_HOLD_ONE.wait();
    let mut to = ACCOUNTS[to].lock().unwrap();
    *from -= amount;
    *to += amount;
}

fn beat(ctx: &Context) {
    let ticks = chan::tick(Duration::from_millis(10));
    while ctx.err().is_none() {
        select! {
            recv(ticks) -> _ => _ = BEATS.fetch_add(1, Relaxed),
            recv(ctx.done()) -> _ => {}
        }
    }
}

#[gosched::main]
fn main() -> std::io::Result<()> {
    let (ctx, stop_beating) = Context::background().with_cancel();
    go(move || beat(&ctx));

    let rent = Builder::new().name("rent").go(|| transfer(0, 1, 30))?;
    let refund = Builder::new().name("refund").go(|| transfer(1, 0, 5))?;
    for (name, transfer) in [("rent", rent), ("refund", refund)] {
        match transfer.join() {
            Err(panic) if panic.is::<Deadlock>() => println!("{name}: ended by the deadlock detector"),
            Err(panic) => std::panic::resume_unwind(panic),
            Ok(()) => println!("{name}: paid"),
        }
    }

    // The locks are poisoned, but neither transfer had changed anything.
    let balances = ACCOUNTS.each_ref().map(|account| *account.lock().unwrap_or_else(PoisonError::into_inner));
    println!("balances: {balances:?}; heartbeats meanwhile: {}", BEATS.load(Relaxed));
    drop(stop_beating);

    if std::env::args().any(|argument| argument == "asleep") {
        let (_never_used, messages) = chan::bounded::<()>(0);
        let _ = messages.recv();
    }
    Ok(())
}
