//! Sets of a chunk's slots, as one bit for each.

#![forbid(unsafe_code)]

use std::ops::Range;

/// The indices in a set, from the lowest.
pub(super) fn members(set: u64) -> impl Iterator<Item = u32> {
    runs(set).flat_map(span)
}

/// Splits a set into its runs of neighbours, from the lowest.
pub(super) fn runs(mut set: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        // Adding the lowest bit carries through the lowest run, and clears it.
        let run = set & !set.wrapping_add(set & set.wrapping_neg());
        set &= !run;
        if run == 0 { None } else { Some(run) }
    })
}

/// The indices from the lowest of a set to its highest.
pub(super) fn span(set: u64) -> Range<u32> {
    set.trailing_zeros()..u64::BITS - set.leading_zeros()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_the_longest_stretches_of_members() {
        let mut random = fastrand::Rng::with_seed(1);
        for set in [0, 1, 1 << 63, u64::MAX].into_iter().chain((0..1000).map(|_| random.u64(..))) {
            assert!(members(set).eq((0..64).filter(|index| set >> index & 1 != 0)));
            assert_eq!(runs(set).count() as u32, (set & !(set << 1)).count_ones());
        }
    }
}
