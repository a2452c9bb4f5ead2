//! From two readings to lines of text.

use std::cmp::Reverse;
use std::time::Duration;

use console::{style, truncate_str};

use super::reading::{Counters, Reading, Runtime};
use super::table::{Table, share, side_by_side};
use crate::text;

/// The most rows of the busiest that are worth their room.
const BUSIEST: usize = 10;
const BAR_WIDTH: usize = 12;

pub struct View {
    address: String,
    now: Reading,
    /// What rates are measured from.
    before: Option<Reading>,
    pub paused: bool,
    /// Why the latest reading failed.
    pub error: Option<String>,
}

impl View {
    pub fn new(address: String, now: Reading) -> View {
        View { address, now, before: None, paused: false, error: None }
    }

    pub fn update(&mut self, now: Reading) {
        let before = std::mem::replace(&mut self.now, now);
        // A program that was restarted counts from zero.
        let is_same = before.pid == self.now.pid && before.counters.switches <= self.now.counters.switches;
        self.before = if is_same { Some(before) } else { None };
        self.error = None;
    }

    /// The whole view, for a file or a pipe.
    pub fn report(&self) -> Vec<String> {
        let mut lines = self.summary(self.title());
        lines.extend(self.tables(usize::MAX));
        lines.iter().map(|line| line.trim_end().to_owned()).collect()
    }

    pub fn screen(&self, (columns, rows): (usize, usize)) -> Vec<String> {
        let keys =
            if self.paused { style("paused: space goes on").yellow() } else { style("q quits, space pauses").dim() };
        let mut lines = self.summary(format!("{}   {keys}", self.title()));
        if let Some(error) = &self.error {
            let error = format!("No news for {} s: {}", self.now.taken.elapsed().as_secs(), text::line(error));
            lines.insert(1, style(error).red().bold().to_string());
        }
        lines.extend(self.tables(rows.saturating_sub(lines.len())));
        lines.iter().take(rows).map(|line| truncate_str(line.trim_end(), columns, "…").into_owned()).collect()
    }

    fn title(&self) -> String {
        let program = text::line(self.now.program.rsplit('/').next().unwrap_or_default());
        format!("{}, process {}, at {}", style(program).bold(), self.now.pid, self.address)
    }

    fn summary(&self, title: String) -> Vec<String> {
        const STATES: [&str; 4] = ["running", "runnable", "waiting", "blocking"];
        let now = &self.now;
        let states = STATES.map(|state| format!("{} {state}", now.goroutines.get(state).unwrap_or(&0)));
        let is_wait = |status: &str| !STATES.iter().chain(&["not started"]).any(|state| status.starts_with(state));
        let mut waits = Vec::from_iter(now.statuses.iter().filter(|(status, _)| is_wait(status)));
        waits.sort_by_key(|&(_, count)| Reverse(count));
        // They are counted a moment after the states, so only their shares are shown.
        let waiting: u64 = waits.iter().map(|(_, count)| *count).sum();
        let share = |count: u64| (100.0 * count as f64 / waiting as f64).round();
        let waits = waits.iter().filter(|(_, count)| share(**count) > 0.0);
        let waits = Vec::from_iter(waits.map(|(status, count)| format!("{}% {}", share(**count), text::line(status))));
        let rate = |counter: fn(&Counters) -> u64| self.rate(|reading| Some(counter(&reading.counters)));
        let rates = format!(
            "{} switches, {} spawns, {} steals, {} preemptions, {} hand-offs",
            rate(|counters| counters.switches),
            rate(|counters| counters.spawned),
            rate(|counters| counters.steals),
            rate(|counters| counters.preemptions),
            rate(|counters| counters.hand_offs),
        );
        let dedicated: u64 = now.runtimes.iter().map(|runtime| runtime.dedicated_threads).sum();
        let dedicated = if dedicated > 0 { format!(" ({dedicated} for one goroutine each)") } else { String::new() };
        let row = |name: &str, value: String| format!("{} {value}", style(format!("{name:<11}")).cyan());
        let mut lines = vec![
            title,
            row("Goroutines", format!("{} ({})", now.goroutines.values().sum::<u64>(), states.join(", "))),
            row("Waiting in", if waits.is_empty() { "-".into() } else { waits.join(", ") }),
            row("Holding", format!("{} threads{dedicated}, {} stacks", now.threads, now.stacks)),
            row("Each second", rates),
            row("Wait to run", self.latency().unwrap_or("-".into())),
        ];
        for (name, count) in [("Deadlocks", now.counters.deadlocks), ("Panics", now.counters.panics)] {
            if count > 0 {
                lines.push(row(name, style(count).red().bold().to_string()));
            }
        }
        lines
    }

    fn rate(&self, counter: impl Fn(&Reading) -> Option<u64>) -> String {
        let rate = self.before.as_ref().and_then(|before| {
            let seconds = (self.now.taken - before.taken).as_secs_f64();
            Some(counter(&self.now)?.checked_sub(counter(before)?)? as f64 / seconds)
        });
        rate.map_or("-".into(), text::count)
    }

    /// The median and the 99th percentile of the waits to run between the two readings.
    fn latency(&self) -> Option<String> {
        let buckets = self.now.latency_buckets.iter().zip(&self.before.as_ref()?.latency_buckets);
        let counts = Vec::from_iter(buckets.map(|(now, before)| now.saturating_sub(*before)));
        let bound = |percent: u64| {
            let rank = (counts.iter().sum::<u64>() * percent).div_ceil(100).max(1);
            let mut seen = 0;
            let bucket = counts.iter().position(|count| {
                seen += count;
                seen >= rank
            })?;
            let is_last = bucket > 0 && bucket + 1 == counts.len();
            let bound = Duration::from_micros(2u64.saturating_pow(bucket as u32 - u32::from(is_last)));
            Some(format!("{} {}", if is_last { "over" } else { "within" }, text::duration(bound)))
        };
        Some(format!("half {}, 99% {}", bound(50)?, bound(99)?))
    }

    /// The tables, in at most `room` lines. Each comes after a blank line.
    fn tables(&self, room: usize) -> Vec<String> {
        let procs = self.procs();
        let threads = self.threads();
        let sites = self.sites();
        let goroutines = self.goroutines();
        let wants = [procs.height().max(threads.height()), goroutines.height(), sites.height()];
        let [scheduler, busiest, by_site] = share(room.saturating_sub(wants.len()), wants);
        let scheduler = side_by_side(&procs.lines(scheduler), &threads.lines(scheduler));
        let tables = [scheduler, goroutines.lines(busiest), sites.lines(by_site)];
        tables.into_iter().flat_map(|lines| [String::new()].into_iter().chain(lines)).collect()
    }

    /// A P's label. With several runtimes, its number comes after its runtime's.
    fn proc_name(&self, runtime: &Runtime, name: impl ToString) -> String {
        if self.now.runtimes.len() > 1 { format!("{}.{}", runtime.id, name.to_string()) } else { name.to_string() }
    }

    fn procs(&self) -> Table {
        let mut rows = Vec::new();
        for runtime in self.now.runtimes.iter().filter(|runtime| !runtime.procs.is_empty()) {
            let queued = |queue: u64| [queue.to_string(), bar(queue)];
            let global = [self.proc_name(runtime, "global"), String::new(), String::new()];
            rows.push([&global[..], &queued(runtime.global_queue)].concat());
            for (index, p) in runtime.procs.iter().enumerate() {
                let switches = self.rate(|reading| {
                    Some(reading.runtimes.iter().find(|other| other.id == runtime.id)?.procs.get(index)?.switches)
                });
                rows.push(
                    [&[self.proc_name(runtime, index), p.state.clone(), switches][..], &queued(p.queue)].concat(),
                );
            }
        }
        Table { headings: &[">P", "State    ", ">Switches", ">Queue", ""], rows }
    }

    /// The table of threads. Those with a P come first, and the idle last.
    fn threads(&self) -> Table {
        let runtimes = self.now.runtimes.iter();
        let mut threads =
            Vec::from_iter(runtimes.flat_map(|runtime| runtime.threads.iter().map(move |m| (runtime, m))));
        threads.sort_by_key(|(runtime, m)| (m.proc.is_none(), m.state == "idle", runtime.id, m.proc, m.id));
        let rows = threads.iter().map(|(runtime, m)| {
            vec![m.id.to_string(), m.state.clone(), m.proc.map_or(String::new(), |p| self.proc_name(runtime, p))]
        });
        Table { headings: &[">Thread", "State    ", ">P"], rows: rows.collect() }
    }

    fn goroutines(&self) -> Table {
        let rows = self.now.busiest.iter().take(BUSIEST).map(|goroutine| {
            let name = goroutine.name.clone().or(goroutine.spawned_at.clone()).unwrap_or_default();
            vec![percent(goroutine.cpu), goroutine.id.to_string(), goroutine.status.clone(), name]
        });
        Table {
            headings: &[">CPU", ">Goroutine", "Now         ", "Name, or where it was spawned"],
            rows: rows.collect(),
        }
    }

    fn sites(&self) -> Table {
        let rows = self.now.busiest_sites.iter().take(BUSIEST);
        let rows = rows.map(|site| vec![percent(site.cpu), site.spawned_at.clone().unwrap_or_default()]);
        Table { headings: &[">CPU", "All the goroutines spawned at"], rows: rows.collect() }
    }
}

fn percent(cpus: f64) -> String {
    format!("{:5.1}%", cpus * 100.0)
}

/// A queue's length as a bar, with a block for each doubling, so that one scale serves every queue.
fn bar(queue: u64) -> String {
    let blocks = queue.checked_ilog2().map_or(0, |doublings| doublings as usize + 1).min(BAR_WIDTH);
    format!("{:BAR_WIDTH$}", "■".repeat(blocks))
}

#[cfg(test)]
mod tests {
    use console::{measure_text_width, strip_ansi_codes};
    use serde_json::json;

    use super::*;

    /// A program with 64 Ps, which has run for `seconds` at a steady rate.
    fn reading(pid: u32, seconds: u64) -> Reading {
        let procs = vec![json!({ "state": "running", "queue": 5, "switches": 300 * seconds }); 64];
        let json = json!({
            "pid": pid, "program": "/bin/a\u{1b}[2J", "threads": 1, "stacks": 9,
            "goroutines": { "running": 2, "waiting": 7 }, "statuses": { "running": 2, "select": 3, "sleep": 4 },
            "counters": {
                "spawned": 10 * seconds, "switches": 19_200 * seconds,
                "steals": 7, "preemptions": 0, "hand_offs": 0, "deadlocks": 0,
            },
            "latency_buckets": [1000, 0, 60 * seconds, 39 * seconds, seconds, 0],
            "runtimes": [{
                "id": 1, "global_queue": 0, "dedicated_threads": 0, "procs": procs,
                "threads": [{ "id": 77, "state": "blocking" }],
            }],
            "busiest": [{ "id": 4, "name": "名前\n".repeat(40), "status": "running", "cpu": 0.5 }],
            "busiest_sites": [],
        });
        serde_json::from_value(json).unwrap()
    }

    fn view(second_pid: u32) -> View {
        let mut view = View::new("here".into(), reading(1, 1));
        let mut now = reading(second_pid, 3);
        now.taken = view.now.taken + Duration::from_secs(2);
        view.update(now);
        view
    }

    fn words(lines: Vec<String>) -> String {
        Vec::from_iter(strip_ansi_codes(&lines.join(" ")).split_whitespace()).join(" ")
    }

    #[test]
    fn rates_and_waits_are_those_between_the_readings() {
        let report = words(view(1).report());
        for expected in [
            r"a\u{1b}[2J, process 1",
            "Goroutines 9 (2 running, 0 runnable, 7 waiting, 0 blocking) Waiting in 57% sleep, 43% select Holding",
            "19.2k switches, 10 spawns, 0 steals",
            "half within 4 µs, 99% within 8 µs",
            "63 running 300 5 ■■■ ",
        ] {
            assert!(report.contains(expected), "{expected:?} is not in {report}");
        }
        assert!(words(view(2).report()).contains("- switches"));
    }

    #[test]
    fn it_fits_any_screen_and_says_what_it_leaves_out() {
        for (columns, rows) in [(1, 1), (10, 8), (40, 12), (80, 24), (200, 100)] {
            let lines = view(1).screen((columns, rows));
            assert!(lines.len() <= rows);
            assert!(lines.iter().all(|line| measure_text_width(line) <= columns && !line.contains('\n')), "{lines:?}");
        }
        let screen = words(view(1).screen((80, 24)));
        assert!(screen.contains("and 55 more") && screen.contains(r"50.0% 4 running 名前\n"), "{screen}");
    }
}
