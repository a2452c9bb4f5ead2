//! Programs built from many channels.

use gosched::{chan, select};

use crate::*;

/// Feeds a new rendezvous channel from a goroutine, until the values or the receivers run out.
fn stream<T: Send + 'static>(values: impl IntoIterator<Item = T> + Send + 'static) -> Receiver<T> {
    let (tx, rx) = chan::bounded(0);
    go(move || values.into_iter().all(|value| tx.send(value).is_ok()));
    rx
}

#[test]
fn workers_keep_the_count_and_the_sum() {
    everywhere(|| {
        let (jobs, queue) = chan::bounded(69);
        let (results, done) = chan::bounded(69);
        for (queue, results) in std::iter::repeat_n((queue, results), 23) {
            go(move || {
                queue.iter().try_for_each(|job| {
                    yield_now();
                    results.send(job)
                })
            });
        }
        go(move || (0..5_000_u64).try_for_each(|job| jobs.send(job)));
        assert_eq!(done.iter().fold((0, 0), |(count, sum), job| (count + 1, sum + job)), (5_000, 12_497_500));
    });
}

#[test]
fn a_long_chain_builds_and_unwinds() {
    everywhere(|| {
        let (first, mut last) = chan::bounded(0);
        for _ in 0..1_000 {
            last = stream(last.into_iter().map(|n| n + 1));
        }
        first.send(0).unwrap();
        drop(first);
        assert!(last.iter().eq([1_000]));
    });
}

#[test]
fn a_sieve_finds_the_primes() {
    everywhere(|| {
        let mut candidates = stream(2..500);
        let mut primes = Vec::new();
        while let Ok(prime) = candidates.recv() {
            primes.push(prime);
            candidates = stream(candidates.into_iter().filter(move |n| n % prime != 0));
        }
        assert_eq!(primes, Vec::from_iter((2..500).filter(|&n| (2..n).all(|divisor| n % divisor != 0))));
    });
}

/// Gives each coefficient to two readers, in whichever order they ask.
fn tee(series: Receiver<u64>) -> [Receiver<u64>; 2] {
    let (left, a) = chan::bounded(0);
    let (right, b) = chan::bounded(0);
    go(move || {
        series.iter().try_for_each(|n| {
            select! { send(left, n) -> sent => sent.and(right.send(n)), send(right, n) -> sent => sent.and(left.send(n)) }
        })
    });
    [a, b]
}

#[test]
fn power_series_multiply() {
    everywhere(|| {
        // Each stage multiplies by 1 + x, so the result is a row of Pascal's triangle.
        let mut series = stream([1]);
        for _ in 0..20 {
            let [plain, shifted] = tee(series);
            let plain = stream(plain.into_iter().chain([0]));
            let shifted = stream([0].into_iter().chain(shifted));
            series = stream(plain.into_iter().zip(shifted).map(|(a, b)| a + b));
        }
        assert!(series.iter().eq((0..=20).map(|k| (0..k).fold(1, |row, n| row * (20 - n) / (n + 1)))));
    });
}
