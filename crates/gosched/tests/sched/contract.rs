//! The scheduler's contract, under seeded random mixes of every kind of goroutine. Waits are counted in turns.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use gosched::{Priority, blocking, chan, go, metrics, scope, sleep, yield_now};

use crate::support::{Child, beside, block_thread, ms, procs};

/// A mix ends when each of its members has been round this often.
const ROUNDS: usize = 6;

/// The shortest lap that the contract counts.
const SHORTEST_LAP: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Yielder,
    /// Two goroutines that keep waking each other.
    Pair,
    Spawner,
    Sleeper,
    Socket,
    BlockingCall,
    LockHolder,
    StdLockHolder,
}

/// Each kind, and the most that a mix has of it.
const KINDS: [(Kind, usize); 8] = [
    (Kind::Yielder, 900),
    (Kind::Pair, 150),
    (Kind::Spawner, 20),
    (Kind::Sleeper, 200),
    (Kind::Socket, 20),
    (Kind::BlockingCall, 3),
    (Kind::LockHolder, 4),
    (Kind::StdLockHolder, 4),
];

struct Mix {
    began: Instant,
    procs: usize,
    lap: usize,
    turns: AtomicUsize,
    /// The turns of this lap, by a hash of the thread that ran them.
    turns_by_thread: [AtomicUsize; 31],
    /// When each of the last three laps' turns was taken.
    times: Vec<AtomicU64>,
    unfinished: AtomicUsize,
    /// For each kind, its waits and those that took over three laps.
    waits: [AtomicUsize; KINDS.len()],
    late: [AtomicUsize; KINDS.len()],
    lock: gosched::sync::Mutex<()>,
    std_lock: std::sync::Mutex<()>,
}

impl Mix {
    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// The contract holds while the kernel runs each P's thread. So a thread adds only its P's share of turns to a lap,
    /// which then cannot end while another is stopped.
    fn is_within_share(&self) -> bool {
        let thread = rustix::thread::gettid().as_raw_nonzero().get() as usize;
        let taken = self.turns_by_thread[thread % self.turns_by_thread.len()].fetch_add(1, SeqCst);
        self.procs == 1 || taken < self.lap.div_ceil(self.procs)
    }

    /// Counts a turn of a goroutine that has been entitled to one since `due`.
    fn take_turn(&self, kind: Kind, due: u64) {
        let three_laps_ago = if self.is_within_share() {
            let turn = self.turns.fetch_add(1, SeqCst);
            if (turn + 1).is_multiple_of(self.lap) {
                self.turns_by_thread.iter().for_each(|turns| turns.store(0, SeqCst));
            }
            self.times[turn % self.times.len()].swap(self.now(), SeqCst)
        } else {
            self.times[self.turns.load(SeqCst) % self.times.len()].load(SeqCst)
        };
        self.waits[kind as usize].fetch_add(1, SeqCst);
        self.late[kind as usize].fetch_add(usize::from(three_laps_ago > due), SeqCst);
    }

    fn repeat(&self, mut round: impl FnMut()) {
        for _ in 0..ROUNDS {
            round();
        }
        self.unfinished.fetch_sub(1, SeqCst);
        while self.unfinished.load(SeqCst) > 0 {
            round();
        }
    }

    fn yield_once(&self, kind: Kind) {
        let due = self.now();
        yield_now();
        self.take_turn(kind, due);
    }

    fn play(&self, kind: Kind) {
        const MILLISECOND: u64 = 1_000_000;
        match kind {
            Kind::Yielder => self.repeat(|| self.yield_once(kind)),
            Kind::Pair => scope(|s| {
                let (ping, pinged) = chan::bounded(1);
                let (pong, ponged) = chan::bounded(1);
                s.go(move || {
                    for sent in pinged {
                        self.take_turn(kind, sent);
                        pong.send(self.now()).unwrap();
                    }
                });
                // The first wait is the partner's start.
                ping.send(u64::MAX).unwrap();
                self.repeat(|| {
                    self.take_turn(kind, ponged.recv().unwrap());
                    ping.send(self.now()).unwrap();
                });
                ponged.recv().unwrap();
            }),
            Kind::Spawner => self.repeat(|| {
                let ended = go(Instant::now).join().unwrap();
                self.take_turn(kind, (ended - self.began).as_nanos() as u64);
            }),
            Kind::Sleeper => self.repeat(|| {
                let due = self.now() + MILLISECOND;
                sleep(ms(1));
                self.take_turn(kind, due);
            }),
            Kind::Socket => scope(|s| {
                let (mut near, mut far) = UnixStream::pair().unwrap();
                s.go(move || {
                    while far.read(&mut [0]).unwrap() == 1 {
                        far.write_all(&self.now().to_ne_bytes()).unwrap();
                    }
                });
                self.repeat(move || {
                    let mut sent = [0; 8];
                    near.write_all(&[0]).unwrap();
                    near.read_exact(&mut sent).unwrap();
                    // A busy P takes a moment to hear of a socket.
                    self.take_turn(kind, u64::from_ne_bytes(sent) + MILLISECOND);
                });
            }),
            Kind::BlockingCall => self.repeat(|| {
                let returned = blocking(|| {
                    block_thread(ms(1));
                    self.now()
                });
                self.take_turn(kind, returned);
            }),
            Kind::LockHolder => self.repeat(|| {
                let _held = self.lock.lock().unwrap();
                self.yield_once(kind);
            }),
            Kind::StdLockHolder => self.repeat(|| {
                let held = self.std_lock.lock().unwrap();
                self.yield_once(kind);
                drop(held);
                // std's lock is not fair even on threads, so its holder must leave a gap.
                sleep(ms(1));
            }),
        }
    }
}

fn run_mix(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut members: Vec<_> = KINDS.iter().flat_map(|&(kind, most)| vec![kind; random.usize(1..=most)]).collect();
    random.shuffle(&mut members);
    let lap = members.len().max(SHORTEST_LAP);
    let mix = Mix {
        began: Instant::now(),
        procs: gosched::procs(),
        lap,
        turns: AtomicUsize::new(0),
        turns_by_thread: Default::default(),
        times: (0..3 * lap).map(|_| AtomicU64::new(0)).collect(),
        unfinished: AtomicUsize::new(members.len()),
        waits: Default::default(),
        late: Default::default(),
        lock: Default::default(),
        std_lock: Default::default(),
    };
    let preempted_before = metrics::snapshot().preemptions;
    beside(random.usize(..3), Priority::Normal, || (), || crate::all(members.len(), |index| mix.play(members[index])));
    let preempted = (metrics::snapshot().preemptions - preempted_before) as usize;

    for (kind, _) in KINDS {
        let waits = mix.waits[kind as usize].load(SeqCst);
        let late = mix.late[kind as usize].load(SeqCst);
        // On a busy machine any goroutine may seem to use up its slice. And the kernel may stop a thread that has no P, or
        // one whose P then moves, which only a lone P's own goroutines are safe from.
        let is_exact = mix.procs == 1 && matches!(kind, Kind::Yielder | Kind::Pair);
        let excused = preempted + if is_exact { 0 } else { ROUNDS + waits / 4 };
        assert!(late <= excused, "seed {seed}: {late} of {waits} waits of kind {kind:?} took over three laps");
    }
}

fn run_mixes(count: usize, seeds: std::ops::Range<u64>) {
    let run = || seeds.for_each(|seed| procs(count).build().unwrap().run(|| run_mix(seed)));
    Child::new().env("GOSCHED_BACKEND", "goroutines").run(run).assert_success();
}

#[test]
fn every_kind_of_goroutine_runs_within_three_laps_on_one_p() {
    run_mixes(1, 0..6);
}

#[test]
fn every_kind_of_goroutine_runs_within_three_laps_on_two_ps() {
    run_mixes(2, 6..9);
}

#[test]
fn every_kind_of_goroutine_runs_within_three_laps_on_five_ps() {
    run_mixes(5, 9..11);
}
