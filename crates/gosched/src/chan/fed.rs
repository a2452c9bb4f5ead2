//! Channels that get one message from a task, which hears when that is no longer wanted.

use std::mem::ManuallyDrop;
use std::task::{Poll, Waker};

use super::state::Share;
use super::timer::Timer;
use super::{Receiver, Sender};
use crate::contain::TaskWaker;
use crate::sched::Section;

/// A channel's only sender. When it goes the channel stays open, as a timer's does.
pub(crate) struct Feeder(ManuallyDrop<Sender<()>>);

pub(crate) fn fed() -> (Feeder, Receiver<()>) {
    let (sender, receiver) = super::bounded(1);
    (Feeder(ManuallyDrop::new(sender)), receiver)
}

impl Feeder {
    /// Sends the message, if anybody still wants it.
    pub(crate) fn feed(&self) {
        let _ = self.0.try_send(());
    }

    /// Ready once the channel has been closed, or has lost its last receiver.
    pub(crate) fn poll_unwanted(&self, waker: &Waker) -> Poll<()> {
        let mut timer = Some(Timer::Fed(Some(TaskWaker::clone_of(waker))));
        let section = Section::enter();
        let mut state = self.0.channel.state.lock(&section);
        if state.closed {
            return Poll::Ready(());
        }
        std::mem::swap(&mut state.timer, &mut timer);
        Poll::Pending
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        let channel = self.0.channel;
        let section = Section::enter();
        let mut state = channel.state.lock(&section);
        let timer = state.timer.take();
        let share = state.release_share();
        drop(state);
        drop(section);
        drop(timer);
        if share == Share::Last {
            // SAFETY: ours was the last share.
            unsafe { channel.free() };
        }
    }
}
