//! Long waits, for the deadlocks that cannot be proved.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::needs_a_waker;
use crate::debug::{Dump, Goroutine, dump};
use crate::sched::Wait;

const LONG: Duration = Duration::from_secs(1);

/// Lists the goroutines that have waited for a second or more, with no timeout, for something that only other code in
/// the process can give them.
///
/// These are guesses. Nobody knows who holds a channel's end or a lock of std's, and an idle worker looks just like a
/// stuck one. For a channel, the goroutine that last used its other end is named too. [`stuck`](crate::debug::stuck)
/// groups such waits by cause, which is easier to read.
///
/// ```
/// for suspect in gosched::debug::suspects() {
///     eprintln!("{suspect}");
/// }
/// ```
pub fn suspects() -> Suspects {
    let dump = dump();
    let peers = Peers::of(&dump);
    let mut suspects = Vec::new();
    for goroutine in dump.goroutines() {
        let Some((wait, time)) = goroutine.wait else { continue };
        if !needs_a_waker(&wait) || time < LONG {
            continue;
        }
        let peer = peers.last_seen_by(&wait);
        let last_seen = if let Peer::Alive(peer) = peer { Some(peer.clone()) } else { None };
        let peer_has_ended = matches!(peer, Peer::Ended);
        suspects.push(Suspect { goroutine: goroutine.clone(), last_seen, peer_has_ended });
    }
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.goroutine.wait_time()));
    Suspects(suspects)
}

/// A dump's goroutines, by the part of their ids that a wait records.
pub(super) struct Peers<'a>(HashMap<u32, &'a Goroutine>);

/// The goroutine that had last used the other end of a channel.
#[derive(Clone, Copy)]
pub(super) enum Peer<'a> {
    Unknown,
    Alive(&'a Goroutine),
    Ended,
}

impl<'a> Peers<'a> {
    pub(super) fn of(dump: &'a Dump) -> Peers<'a> {
        Peers(dump.goroutines().iter().map(|goroutine| (goroutine.id().as_u64() as u32, goroutine)).collect())
    }

    /// The wait must be one that [`needs_a_waker`].
    pub(super) fn last_seen_by(&self, wait: &Wait) -> Peer<'a> {
        if wait.peer == 0 {
            Peer::Unknown
        } else {
            self.0.get(&wait.peer).map_or(Peer::Ended, |peer| Peer::Alive(peer))
        }
    }
}

/// What [`suspects`] found, longest wait first.
#[derive(Clone, Debug)]
pub struct Suspects(Vec<Suspect>);

/// A goroutine that may be stuck.
#[derive(Clone, Debug)]
pub struct Suspect {
    goroutine: Goroutine,
    last_seen: Option<Goroutine>,
    peer_has_ended: bool,
}

impl Suspect {
    /// The goroutine that waits.
    pub fn goroutine(&self) -> &Goroutine {
        &self.goroutine
    }

    /// The goroutine that had last used the other end of the channel when the wait began, unless it has ended. For a
    /// select, the channel is one of the select's.
    pub fn last_seen(&self) -> Option<&Goroutine> {
        self.last_seen.as_ref()
    }
}

impl Deref for Suspects {
    type Target = [Suspect];

    fn deref(&self) -> &[Suspect] {
        &self.0
    }
}

impl IntoIterator for Suspects {
    type Item = Suspect;
    type IntoIter = std::vec::IntoIter<Suspect>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Suspects {
    type Item = &'a Suspect;
    type IntoIter = std::slice::Iter<'a, Suspect>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.goroutine)?;
        match &self.last_seen {
            Some(peer) => {
                write!(f, "\na guess: it waits for goroutine {}", peer.id())?;
                if let Some(name) = peer.name() {
                    write!(f, " {name:?}")?;
                }
                write!(f, " [{}], which was last seen at the other end", peer.status())
            }
            None if self.peer_has_ended => f.write_str("\na guess: the goroutine last seen at the other end has ended"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Suspects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "long waits: {}. These are guesses, and any of them may be healthy", self.len())?;
        for suspect in self {
            writeln!(f, "\n{suspect}")?;
        }
        Ok(())
    }
}
