//! Long waits, for the deadlocks that cannot be proved.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::needs_a_waker;
use crate::debug::{Goroutine, dump};

const LONG: Duration = Duration::from_secs(1);

/// Lists the goroutines that have waited for a second or more, with no timeout, for something that only other code in
/// the process can give them.
///
/// These are guesses. Nobody knows who holds a channel's end or a lock of std's, and an idle worker looks just like a
/// stuck one. For a channel, the goroutine that last used its other end is named too.
///
/// ```
/// for suspect in gosched::debug::suspects() {
///     eprintln!("{suspect}");
/// }
/// ```
pub fn suspects() -> Suspects {
    let dump = dump();
    let by_brief_id: HashMap<_, _> = dump.goroutines().iter().map(|g| (g.id().as_u64() as u32, g)).collect();
    let suspect = |goroutine: &Goroutine| {
        let (wait, _) = goroutine.wait.filter(|(wait, time)| needs_a_waker(wait) && *time >= LONG)?;
        let last_seen = by_brief_id.get(&wait.peer).filter(|_| wait.peer != 0).map(|&peer| peer.clone());
        Some(Suspect { goroutine: goroutine.clone(), peer_has_ended: wait.peer != 0 && last_seen.is_none(), last_seen })
    };
    let mut suspects: Vec<_> = dump.goroutines().iter().filter_map(suspect).collect();
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.goroutine.wait_time()));
    Suspects(suspects)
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
    /// The one that waits.
    pub fn goroutine(&self) -> &Goroutine {
        &self.goroutine
    }

    /// The one that had last used the other end of its channel when it began to wait, unless that has ended. For a
    /// select, it is that of one of its channels.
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
                peer.name().map_or(Ok(()), |name| write!(f, " {name:?}"))?;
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
        self.iter().try_for_each(|suspect| writeln!(f, "\n{suspect}"))
    }
}
