//! The lines in which a descriptor's waiters stand.
//!
//! Those in one line all wait for the same thing. So an event wakes only the first, which then has the *turn*. If its
//! try finds nothing, neither would the others', and the turn is spent. If it leaves in any other way, it wakes the next.
//! One that is woken in vain keeps its place at the front.

#![forbid(unsafe_code)]

use rustix::event::epoll::EventFlags;

use super::Direction;

/// The events that concern every waiter.
pub(super) const TROUBLE: EventFlags = EventFlags::ERR.union(EventFlags::HUP);

/// The events at which a read can stop short.
pub(super) const MORE_THAN_DATA: EventFlags = TROUBLE.union(EventFlags::RDHUP).union(EventFlags::PRI);

/// The events that a poll for data may ask for too. Not all in its line have, so these wake all that they concern.
const RARE: EventFlags = MORE_THAN_DATA.union(EventFlags::RDBAND);

/// Polls have lines of their own, because a call and a poll can disagree on whether a descriptor is ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    Readers,
    Writers,
    /// In `poll`, `select` or `epoll_wait`, for `POLLIN`, and perhaps for rarer events.
    ReadPolls,
    /// The same, for `POLLOUT`.
    WritePolls,
    /// Those for whom no other's try can speak. An event wakes all that it concerns.
    Others,
}

impl Line {
    pub(super) const ALL: [Line; 5] = [Line::Readers, Line::Writers, Line::ReadPolls, Line::WritePolls, Line::Others];

    #[inline]
    pub(super) fn of_call(direction: Direction) -> Line {
        match direction {
            Direction::Read => Line::Readers,
            Direction::Write => Line::Writers,
        }
    }

    /// The lines of those that a call in this direction could overtake.
    #[inline]
    pub(super) fn rivals_of_call(direction: Direction) -> [Line; 2] {
        match direction {
            Direction::Read => [Line::Readers, Line::ReadPolls],
            Direction::Write => [Line::Writers, Line::WritePolls],
        }
    }

    /// `events` are poll(2)'s.
    pub(super) fn of_poll(events: i16) -> Line {
        let wants = EventFlags::from_bits_retain((events & !libc::POLLNVAL) as u16 as u32);
        if wants - RARE - EventFlags::RDNORM == EventFlags::IN {
            Line::ReadPolls
        } else if wants - TROUBLE - EventFlags::WRNORM == EventFlags::OUT {
            Line::WritePolls
        } else {
            Line::Others
        }
    }

    /// Its place in a set of lines.
    #[inline]
    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }

    /// Whom an event with these flags wakes in this line.
    #[inline]
    pub(super) fn wakes(self, flags: EventFlags) -> Wakes {
        let first_if = |events| if flags.intersects(events) { Wakes::First } else { Wakes::Nobody };
        match self {
            Line::Readers => first_if(EventFlags::IN | MORE_THAN_DATA),
            Line::Writers => first_if(EventFlags::OUT | TROUBLE),
            // `poll` reports some trouble that `select` does not.
            Line::ReadPolls if flags.intersects(RARE) => Wakes::AllConcerned,
            Line::WritePolls if flags.intersects(TROUBLE) => Wakes::AllConcerned,
            Line::ReadPolls => first_if(EventFlags::IN),
            Line::WritePolls => first_if(EventFlags::OUT),
            Line::Others => Wakes::AllConcerned,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wakes {
    Nobody,
    First,
    AllConcerned,
}
