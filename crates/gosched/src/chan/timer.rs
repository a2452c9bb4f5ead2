//! Channels that the clock feeds. Nothing runs for one until it is used: a receiver parks until the channel is due, and
//! then makes the message itself.

use std::alloc::Layout;
use std::time::{Duration, Instant};

use super::raw::{Channel, Handle};
use super::{Receiver, TryRecvError};
use crate::contain::TaskWaker;
use crate::sched::Wakeup;
use crate::sys::clock::Time;

/// What happens when a channel is due.
pub(super) enum Timer {
    /// It delivers this instant.
    Once(Instant),
    /// It delivers the time at which it was due, and is due again.
    Every { period: Duration, awaited: bool },
    /// It counts as closed.
    Expiry,
    /// It is never due. A task feeds it, and this wakes that task when the channel closes.
    Fed(Option<TaskWaker>),
}

impl Timer {
    /// The wake-up that the closing of the channel owes to its feeder.
    pub(super) fn take_feeder(&mut self) -> Option<Wakeup> {
        if let Timer::Fed(waker) = self { waker.take().map(Wakeup::of_task) } else { None }
    }

    /// Notes that a receiver is about to park until the channel is due.
    #[inline]
    pub(super) fn note_waiter(&mut self) {
        if let Timer::Every { awaited, .. } = self {
            *awaited = true;
        }
    }

    /// # Safety
    /// This must be `channel`'s timer, and `storage` must have space for one of its messages.
    #[inline(never)]
    pub(super) unsafe fn take(&mut self, channel: &Channel, storage: *mut u8) -> Result<(), TryRecvError> {
        let due = channel.due();
        if !due.has_passed() {
            return Err(TryRecvError::Empty);
        }
        let (message, next) = match self {
            Timer::Expiry => return Err(TryRecvError::Disconnected),
            Timer::Fed(_) => return Err(TryRecvError::Empty),
            Timer::Once(instant) => (*instant, Time::NEVER),
            Timer::Every { period, awaited } => {
                // The time that a receiver that is on time takes to wake up must not add up to a drift.
                let now = Time::now();
                let on_time = std::mem::take(awaited) && now < due + *period;
                (due.to_instant(), if on_time { due } else { now } + *period)
            }
        };
        channel.set_due(next);
        // SAFETY: channels with these timers carry instants.
        unsafe { storage.cast::<Instant>().write(message) };
        Ok(())
    }
}

fn instants(timer: Timer, due: Time) -> Receiver<Instant> {
    // SAFETY: the channel is new, and made for instants.
    unsafe { Receiver::new(Handle::new(Layout::new::<Instant>(), Some(1), Some((timer, due)))) }
}

/// Makes a receiver that gets one message when `duration` has passed: the instant at which it was due.
///
/// The channel then stays open and empty. It costs nothing while nobody waits on it, and there is no timer to stop.
///
/// ```
/// use gosched::{chan, select};
/// use std::time::Duration;
///
/// let (_tx, rx) = chan::unbounded::<u32>();
/// select! {
///     recv(rx) -> _ => unreachable!(),
///     recv(chan::after(Duration::from_millis(5))) -> _ => println!("timed out"),
/// }
/// ```
#[doc(alias = "After", alias = "NewTimer")]
pub fn after(duration: Duration) -> Receiver<Instant> {
    Time::now().to_instant().checked_add(duration).map_or_else(never, at)
}

/// Makes a receiver that gets one message, `when`, at that instant. Otherwise like [`after`].
pub fn at(when: Instant) -> Receiver<Instant> {
    instants(Timer::Once(when), when.into())
}

/// Makes a receiver that gets a message every `duration`: the instant at which that one was due.
///
/// Ticks do not pile up. When one is received late, the next comes `duration` after that.
///
/// ```
/// use std::time::Duration;
///
/// let period = Duration::from_millis(2);
/// let ticks: Vec<_> = gosched::chan::tick(period).iter().take(2).collect();
/// assert!(ticks[1] - ticks[0] >= period);
/// ```
#[doc(alias = "Tick", alias = "NewTicker")]
pub fn tick(duration: Duration) -> Receiver<Instant> {
    let first = Time::now().to_instant().checked_add(duration);
    first.map_or_else(never, |first| instants(Timer::Every { period: duration, awaited: false }, first.into()))
}

/// Makes a receiver that is never ready, like Go's nil channel. It switches an arm of a select off.
///
/// ```
/// use gosched::{chan, select};
///
/// let (tx, rx) = chan::bounded(1);
/// tx.send(7).unwrap();
/// let timeout = None.map_or_else(chan::never, chan::after);
/// select! {
///     recv(rx) -> message => assert_eq!(message, Ok(7)),
///     recv(timeout) -> _ => unreachable!(),
/// }
/// ```
#[doc(alias = "nil")]
pub const fn never<T>() -> Receiver<T> {
    Receiver::NEVER
}

/// Makes a receiver that gets no message, and disconnects at `deadline` or when it is [`raise`]d.
///
/// [`Receiver::close`] leaves it alone, so that it can be handed to code that has no right to end it.
pub(crate) fn signal(deadline: Time) -> Receiver<()> {
    // SAFETY: the channel is new, and made for `()`.
    unsafe { Receiver::new(Handle::new(Layout::new::<()>(), Some(0), Some((Timer::Expiry, deadline)))) }
}

/// Disconnects a [`signal`].
pub(crate) fn raise(signal: &Receiver<()>) {
    if let Some(channel) = signal.channel {
        channel.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chan::{RecvTimeoutError, Select};

    const LIMIT: Duration = Duration::from_secs(60);

    #[test]
    fn a_signal_disconnects_at_its_deadline() {
        let deadline = Time::after(Duration::from_millis(5));
        let done = signal(deadline);
        let mut select = Select::new();
        select.recv(&done);
        assert!(select.select_timeout(LIMIT).unwrap().recv(&done).is_err());
        assert!(deadline.has_passed() && done.is_closed() && done.is_empty());
        assert_eq!(done.try_recv(), Err(TryRecvError::Disconnected));
        assert!(!done.close());
    }

    #[test]
    fn a_signal_disconnects_when_it_is_raised() {
        for deadline in [Time::NEVER, Time::after(10 * LIMIT)] {
            let done = signal(deadline);
            assert_eq!(done.try_recv(), Err(TryRecvError::Empty));
            std::thread::scope(|scope| {
                let waiter = scope.spawn(|| done.recv_timeout(LIMIT));
                assert!(!done.close() && !done.is_closed());
                raise(&done);
                assert_eq!(waiter.join().unwrap(), Err(RecvTimeoutError::Disconnected));
            });
        }
    }
}
