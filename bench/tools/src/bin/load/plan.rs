//! Which requests are sent, and when each is due. It is seeded, so every server gets the same ones.

use std::str::FromStr;
use std::time::Duration;

use fastrand::Rng;

/// Each run of this many requests has exactly its share of long ones.
pub const BLOCK: u32 = 1000;

/// A kind of long request.
#[derive(Clone)]
pub struct Long {
    pub path: String,
    pub per_block: u32,
}

impl FromStr for Long {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Long, &'static str> {
        let expected = "expected a path and its count in each 1000 requests, such as /compute/20000=10";
        let (path, count) = text.split_once('=').ok_or(expected)?;
        Ok(Long { path: path.to_owned(), per_block: count.parse().map_err(|_| expected)? })
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Short,
    /// An index into the kinds of long request.
    Long(usize),
}

/// Deals out kinds as from a shuffled pack of [`BLOCK`] cards.
pub struct Kinds {
    random: Rng,
    pack: Vec<Kind>,
    dealt: usize,
}

impl Kinds {
    pub fn new(long: &[Long], seed: u64) -> Kinds {
        let mut pack = Vec::new();
        for (index, kind) in long.iter().enumerate() {
            pack.extend((0..kind.per_block).map(|_| Kind::Long(index)));
        }
        pack.resize(BLOCK as usize, Kind::Short);
        Kinds { random: Rng::with_seed(seed), pack, dealt: 0 }
    }

    pub fn deal(&mut self) -> Kind {
        if self.dealt == 0 {
            self.random.shuffle(&mut self.pack);
        }
        let kind = self.pack[self.dealt];
        self.dealt = (self.dealt + 1) % self.pack.len();
        kind
    }
}

/// The times at which requests are due, when many clients each send without regard to the others or to the server.
pub fn arrivals(rate: f64, seed: u64) -> impl Iterator<Item = Duration> {
    let mut random = Rng::with_seed(!seed);
    let mut due = Duration::ZERO;
    std::iter::repeat_with(move || {
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
        due
    })
}

#[test]
fn every_block_has_its_exact_share_in_a_new_order() {
    let mut kinds = Kinds::new(&["/a=10".parse().unwrap(), "/b=50".parse().unwrap()], 1);
    let blocks: Vec<Vec<Kind>> = (0..2).map(|_| (0..BLOCK).map(|_| kinds.deal()).collect()).collect();
    for block in &blocks {
        let count = |kind| block.iter().filter(|&&dealt| dealt == kind).count();
        assert_eq!([Kind::Long(0), Kind::Long(1), Kind::Short].map(count), [10, 50, 940]);
    }
    assert_ne!(blocks[0], blocks[1]);
}

#[test]
fn arrivals_keep_to_the_rate() {
    let count = arrivals(5000.0, 1).take_while(|due| due.as_secs() < 10).count();
    assert!((49_000..51_000).contains(&count), "{count}");
}
