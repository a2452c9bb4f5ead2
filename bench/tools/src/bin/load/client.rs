//! One thread of the generator, with its share of the connections and of the rate.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{clock_gettime, timerfd_create, timerfd_settime};

use crate::Options;
use crate::connection::{Connection, Request, Texts};
use crate::plan::{self, Kind, Kinds};

/// A server that sends nothing for this long has failed.
const PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// The timer's number in the epoll set, where each connection has its index.
const TIMER: u64 = u64::MAX;

/// What one thread saw. Times are in microseconds.
#[derive(Default)]
pub struct Record {
    pub answered: u64,
    /// From when each short request was due, until its answer had been read.
    pub latencies: Vec<f64>,
    /// How late each request was sent, not counting any wait for a free connection.
    pub lags: Vec<f64>,
    pub elapsed: Duration,
    pub cpu: Duration,
}

pub struct Client<'a> {
    options: &'a Options,
    number: usize,
    texts: Texts,
    epoll: OwnedFd,
    timer: OwnedFd,
    connections: Vec<Connection>,
    /// They are used in turn, so that none stays warmer than the rest.
    free: VecDeque<usize>,
    record: Record,
}

impl<'a> Client<'a> {
    /// Opens this thread's connections, and has a request answered on each.
    pub fn connect(options: &'a Options, number: usize) -> io::Result<Client<'a>> {
        let text = |path: &str| format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let mut client = Client {
            options,
            number,
            texts: Texts { short: text("/"), long: options.long.iter().map(|long| text(&long.path)).collect() },
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            connections: Vec::new(),
            free: VecDeque::new(),
            record: Record::default(),
        };
        epoll::add(&client.epoll, &client.timer, EventData::new_u64(TIMER), EventFlags::IN | EventFlags::ET)?;
        for index in 0..options.connections.get().div_ceil(options.threads.get()) {
            let mut connection = client.open(index)?;
            connection.send(Request { kind: Kind::Short, due: now() }, &client.texts)?;
            client.connections.push(connection);
            client.await_all_answers()?;
        }
        client.record = Record::default();
        Ok(client)
    }

    fn open(&self, index: usize) -> io::Result<Connection> {
        let ports = &self.options.ports;
        let connection = Connection::open(ports[(self.number + index) % ports.len()])?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, &connection.stream, EventData::new_u64(index as u64), interest)?;
        Ok(connection)
    }

    pub fn run(&mut self) -> io::Result<Record> {
        let start = now();
        let cpu = read(ClockId::ThreadCPUTime);
        let kinds = Kinds::new(&self.options.long, self.number as u64);
        match self.options.rate {
            Some(rate) => self.send_at(rate.get() as f64 / self.options.threads.get() as f64, kinds, start)?,
            None => self.send_flat_out(kinds, start)?,
        }
        self.await_all_answers()?;
        self.record.elapsed = now() - start;
        self.record.cpu = read(ClockId::ThreadCPUTime) - cpu;
        Ok(std::mem::take(&mut self.record))
    }

    fn send_at(&mut self, rate: f64, mut kinds: Kinds, start: Duration) -> io::Result<()> {
        let length = self.options.length;
        // Lateness from before this time is the server's, which had every connection in use.
        let mut unblocked = start;
        for offset in plan::arrivals(rate, self.number as u64).take_while(|&offset| offset < length) {
            let due = start + offset;
            if now() < due {
                let setting = Itimerspec { it_interval: Timespec::default(), it_value: due.try_into().unwrap() };
                timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
                while now() < due {
                    self.take_events()?;
                }
            }
            while self.free.is_empty() {
                self.take_events()?;
                unblocked = now();
            }
            self.record.lags.push(micros(now() - due.max(unblocked)));
            self.send(Request { kind: kinds.deal(), due })?;
        }
        Ok(())
    }

    fn send_flat_out(&mut self, mut kinds: Kinds, start: Duration) -> io::Result<()> {
        let most = self.options.in_flight.get().div_ceil(self.options.threads.get()).min(self.connections.len());
        while now() < start + self.options.length {
            while self.in_flight() < most {
                self.send(Request { kind: kinds.deal(), due: now() })?;
            }
            self.take_events()?;
        }
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.connections.len() - self.free.len()
    }

    fn send(&mut self, request: Request) -> io::Result<()> {
        let index = self.free.pop_front().expect("a connection is free");
        self.connections[index].send(request, &self.texts)
    }

    fn await_all_answers(&mut self) -> io::Result<()> {
        while self.in_flight() > 0 {
            self.take_events()?;
        }
        Ok(())
    }

    /// Waits for the timer or the server, and records the answers that have come.
    fn take_events(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 256];
        let (events, _) = match epoll::wait(&self.epoll, &mut buffer, Some(&PATIENCE)) {
            Err(Errno::INTR) => return Ok(()),
            result => result?,
        };
        if events.is_empty() && self.in_flight() > 0 {
            return Err(io::Error::other("the server has stopped answering"));
        }
        for event in events {
            let number = event.data.u64();
            if number != TIMER
                && let Some(request) = self.connections[number as usize].advance(&self.texts)?
            {
                self.finish(number as usize, request)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, index: usize, request: Request) -> io::Result<()> {
        self.record.answered += 1;
        if request.kind == Kind::Short {
            self.record.latencies.push(micros(now() - request.due));
        }
        if self.options.reconnect.is_some_and(|every| self.record.answered.is_multiple_of(every.get())) {
            self.connections[index] = self.open(index)?;
        }
        self.free.push_back(index);
        Ok(())
    }
}

fn now() -> Duration {
    read(ClockId::Monotonic)
}

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().expect("a clock is never negative")
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
