//! The real tuner, driven by models of programs on machines that are larger than any that run the tests.

use fastrand::Rng;

use super::*;

const ROUND: Duration = Duration::from_micros(200);

/// Twenty seconds.
const ROUNDS: u32 = 100_000;

const WIDTHS: [usize; 4] = [2, 16, 64, 192];

/// The limit in each round of a program, which is told the limit and reports on the round.
fn limits(mut program: impl FnMut(Option<usize>) -> Sample) -> Vec<Option<usize>> {
    let mut tuner = Tuner::default();
    let mut limit = None;
    let next = |round| {
        limit = tuner.observe(program(limit), Time::ZERO + ROUND * round);
        limit
    };
    (1..=ROUNDS).map(next).collect()
}

fn share_limited(limits: &[Option<usize>]) -> f64 {
    limits.iter().flatten().count() as f64 / limits.len() as f64
}

/// A round in which `procs` Ps share some operations, and each loses `lost_share` of its time at locks.
fn round(procs: usize, operations: f64, lost_share: f64) -> Sample {
    let operations = operations as u64;
    let total = Activity { operations, switches: operations / 4, lost: ROUND.mul_f64(lost_share * procs as f64) };
    Sample { total, procs, ..Sample::over(ROUND) }
}

/// Ps that do nothing but take one lock, which passes 4 million a second to any number but one.
fn hot_lock(procs: usize, rate_alone: f64) -> Sample {
    let rate = if procs == 1 { rate_alone } else { 4e6 };
    // Two are always at work: one holds the lock, and one is on its way back.
    let working = if procs > 2 { 2.0 } else { 1.0 };
    round(procs, rate * ROUND.as_secs_f64(), 1.0 - working / procs as f64)
}

/// A server whose clients keep half of `width` Ps busy, give or take 30% in each round. Work that it cannot do waits.
fn server(width: usize, lost_share: f64) -> impl FnMut(Option<usize>) -> Sample {
    const CAPACITY_OF_A_P: f64 = 1000.0;
    let mut random = Rng::with_seed(width as u64);
    let mut waiting = 0.0;
    move |limit| {
        let procs = limit.unwrap_or(width);
        waiting += CAPACITY_OF_A_P * width as f64 / 2.0 * (0.7 + 0.6 * random.f64());
        let done = f64::min(waiting, CAPACITY_OF_A_P * procs as f64);
        waiting -= done;
        Sample { queued: waiting as usize / 4, ..round(procs, done, if procs > 1 { lost_share } else { 0.0 }) }
    }
}

#[test]
fn a_server_that_loses_little_at_locks_is_never_tried() {
    for width in WIDTHS {
        assert_eq!(share_limited(&limits(server(width, 0.1))), 0.0, "{width} Ps");
    }
}

#[test]
fn a_server_with_sockets_is_never_tried_whatever_else_it_does() {
    for width in WIDTHS {
        let mut rounds = (0..).map(|round| round % 2500 == 0);
        let program = |limit: Option<usize>| Sample {
            has_events: rounds.next().unwrap(),
            ..hot_lock(limit.unwrap_or(width), 60e6)
        };
        assert_eq!(share_limited(&limits(program)), 0.0, "{width} Ps");
    }
}

#[test]
fn noisy_arrivals_at_a_fixed_rate_never_pass_for_a_gain() {
    for width in WIDTHS {
        for lost_share in [0.2, 0.5, 0.9] {
            let limits = limits(server(width, lost_share));
            let longest = limits.split(Option::is_none).map(<[_]>::len).max().unwrap();
            assert!(longest > 0 && ROUND * (longest as u32) < TERM / 8, "{longest} rounds in a row at {width} Ps");
            // Once the pause has grown, trials touch too few requests to show at p99.9.
            let share = share_limited(&limits[limits.len() / 4..]);
            assert!(share < 0.001, "{share} at {width} Ps that lose {lost_share}");
        }
    }
}

#[test]
fn a_hot_lock_gets_one_p_if_that_is_faster() {
    for width in WIDTHS {
        let limits = limits(|limit| hot_lock(limit.unwrap_or(width), 60e6));
        let at_one = limits.iter().filter(|&&limit| limit == Some(1)).count();
        assert!(at_one > limits.len() * 95 / 100, "{at_one} rounds at {width} Ps");
    }
}

#[test]
fn a_lock_that_gains_less_than_a_fifth_is_soon_left_alone() {
    for width in WIDTHS {
        for rate_alone in [4e6, 4.7e6] {
            let share = share_limited(&limits(|limit| hot_lock(limit.unwrap_or(width), rate_alone)));
            assert!(share > 0.0 && share < 0.002, "{share} at {width} Ps");
        }
    }
}

#[test]
fn one_gain_is_not_enough() {
    let mut trials = 0;
    let mut was_limited = false;
    let limits = limits(|limit| {
        trials += u32::from(limit.is_some() && !was_limited);
        was_limited = limit.is_some();
        hot_lock(limit.unwrap_or(2), if trials % 2 == 1 { 60e6 } else { 4e6 })
    });
    assert!(trials > 2 && share_limited(&limits) < 0.002, "{} in {trials} trials", share_limited(&limits));
}

#[test]
fn a_worker_beside_a_hot_lock_keeps_its_p() {
    for width in [3, 16, 64, 192] {
        // It enters the runtime every 20 µs.
        let mix = |limit: Option<usize>| {
            let mut sample = hot_lock(limit.unwrap_or(width - 1), 60e6);
            sample.add(Activity { operations: 10, switches: 10, lost: Duration::ZERO }, true);
            sample
        };
        assert_eq!(share_limited(&limits(mix)), 0.0, "{width} Ps");
    }
}

#[test]
fn a_limit_is_lifted_in_the_round_that_shows_harm() {
    let alone = hot_lock(1, 60e6);
    let backlog = Sample { queued: 2 * alone.total.switches as usize, ..alone };
    for harm in
        [backlog, round(1, 50.0, 0.0), Sample { has_straggler: true, ..alone }, Sample { has_events: true, ..alone }]
    {
        let mut rounds = 0..;
        let limits =
            limits(|limit| if rounds.next() == Some(200) { harm } else { hot_lock(limit.unwrap_or(64), 60e6) });
        assert_eq!(limits[199..=200], [Some(1), None]);
    }
}

#[test]
fn a_wait_counts_as_lost_before_it_ends() {
    let at = |micros| Time::ZERO + Duration::from_micros(micros);
    let lost = LostTime::default();
    lost.begin_wait(at(100));
    assert_eq!([90, 130].map(|now| lost.total(at(now)).as_micros()), [0, 30]);
    lost.end_wait(at(150));
    assert_eq!(lost.total(at(900)).as_micros(), 50);
    lost.begin_wait(at(1000));
    assert_eq!(lost.total(at(1200)).as_micros(), 250);
}
