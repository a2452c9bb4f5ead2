//! The same work for every global allocator.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use gosched::{chan, scope, yield_now};

use crate::{Measurement, crowd, support, time};

pub const MEASUREMENTS: &[Measurement] = &[("speed", speed), ("memory", memory), ("churn", churn)];

fn block(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

/// The time of one allocation and its release.
fn speed(count: usize) {
    time("small", count, || (0..count).for_each(|_| drop(block(64))));

    let (mut live, mut random) = (vec![Vec::new(); 1024], Rng::with_seed(1));
    time("mixed", count, || (0..count).for_each(|_| live[random.usize(..1024)] = block(random.usize(1..=1024))));

    let mut burst = Vec::with_capacity(10_000);
    time("burst", count.next_multiple_of(10_000), || {
        for _ in 0..count.div_ceil(10_000) {
            burst.extend((0..10_000).map(|_| block(48)));
            burst.clear();
        }
    });

    time("large", count, || (0..count).for_each(|_| drop(block(16 << 10))));
}

/// Parked goroutines that each hold three small blocks.
fn memory(count: usize) {
    crowd(count, |_, park| drop(([24, 100, 400].map(|bytes| black_box(vec![1u8; bytes])), park())), || ());
}

/// Waves of `count` preempted goroutines that allocate, yield, and check and free each other's blocks.
fn churn(count: usize) {
    let runtime = support::procs(4).time_slice(Duration::from_micros(200)).build().unwrap();
    let (tx, rx) = chan::bounded::<Vec<u64>>(256);
    let pass_blocks = |seed: u64| {
        let mut random = Rng::with_seed(seed);
        for _ in 0..20_000 / count {
            let words = 1 + (random.usize(..4096) >> random.u32(..10));
            let mut block = vec![random.u64(..); words];
            yield_now();
            block.extend_from_within(..words / 2);
            for block in [tx.try_send(block).err().map(|full| full.into_inner()), rx.try_recv().ok()].iter().flatten() {
                assert!(block.iter().all(|&word| word == block[0]), "a block has changed");
            }
        }
    };
    for wave in 1..=20 {
        runtime.run(|| scope(|s| (0..count).for_each(|n| drop(s.go(move || pass_blocks((wave * count + n) as u64))))));
        if wave % 10 == 0 {
            println!("bytes_after_{wave}_waves {}", support::memory());
            println!("stacks_after_{wave}_waves {}", gosched::metrics::snapshot().stacks);
        }
    }
}
