//! How kind the network is in one run. Seeds differ in this, since some bugs need a rough network and others a calm one.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

/// The longest that a packet may take. The shortest is a tenth of it.
const CEILINGS: [Duration; 3] = [Duration::from_millis(1), Duration::from_millis(5), Duration::from_millis(20)];

/// The chances that a datagram is lost, and that it is duplicated.
const MISHAPS: [f64; 3] = [0.0, 0.02, 0.1];

/// The chances that a read is cut short.
const CUTS: [f64; 4] = [0.0, 0.05, 0.25, 0.5];

/// What a test has fixed, so that the seed does not decide it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) latency: Option<(Duration, Duration)>,
    pub(crate) loss: Option<f64>,
    pub(crate) duplication: Option<f64>,
    pub(crate) short_reads: Option<f64>,
}

pub(super) struct Conditions {
    pub(super) shortest: Duration,
    pub(super) longest: Duration,
    pub(super) loss: f64,
    pub(super) duplication: f64,
    pub(super) short_reads: f64,
}

impl Conditions {
    pub(super) fn draw(random: &mut Rng, overrides: Overrides) -> Conditions {
        let ceiling = CEILINGS[random.usize(..CEILINGS.len())];
        let (shortest, longest) = overrides.latency.unwrap_or((ceiling / 10, ceiling));
        let mut choose = |chances: &[f64]| chances[random.usize(..chances.len())];
        Conditions {
            shortest,
            longest,
            loss: overrides.loss.unwrap_or(choose(&MISHAPS)),
            duplication: overrides.duplication.unwrap_or(choose(&MISHAPS)),
            short_reads: overrides.short_reads.unwrap_or(choose(&CUTS)),
        }
    }

    /// In whole microseconds above the shortest, which keeps a log readable.
    pub(super) fn latency(&self, random: &mut Rng) -> Duration {
        let spread = u64::try_from((self.longest - self.shortest).as_micros()).unwrap_or(u64::MAX);
        self.shortest + Duration::from_micros(random.u64(..=spread))
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [loss, duplication, cuts] =
            [self.loss, self.duplication, self.short_reads].map(|chance| (chance * 1000.0).round() / 10.0);
        write!(f, "latency {:?} to {:?}, {cuts}% of reads cut short, ", self.shortest, self.longest)?;
        write!(f, "{loss}% of datagrams lost and {duplication}% duplicated")
    }
}
