//! All that a run did, and the first place at which two runs of one seed differ.

use std::time::Duration;

use crate::adoption::spawn_site;
use crate::fd::sim::net::Event;
use crate::sched::sim::Step;

#[derive(Default)]
pub(super) struct History {
    pub(super) steps: Vec<Step>,
    pub(super) events: Vec<Event>,
}

struct Difference {
    step: u64,
    /// What each run did. None if it did no more.
    runs: [Option<String>; 2],
}

/// The index of the first items that differ, and those items.
fn first_unequal<T>([a, b]: [&[T]; 2], is_equal: impl Fn(&T, &T) -> bool) -> Option<(usize, [Option<&T>; 2])> {
    let index = a.iter().zip(b).take_while(|(a, b)| is_equal(a, b)).count();
    (index < a.len().max(b.len())).then(|| (index, [a.get(index), b.get(index)]))
}

fn at(elapsed: Duration) -> String {
    format!("at {:.6}s", elapsed.as_secs_f64())
}

fn in_steps([a, b]: [&History; 2]) -> Option<Difference> {
    let is_equal = |a: &Step, b: &Step| (a.elapsed, a.ordinal) == (b.elapsed, b.ordinal);
    let (index, steps) = first_unequal([&a.steps, &b.steps], is_equal)?;
    let describe = |step: &Step| {
        let Step { elapsed, ordinal, site } = *step;
        format!("{}, ran the run's goroutine {}, spawned at {}", at(elapsed), ordinal + 1, spawn_site(site))
    };
    Some(Difference { step: index as u64 + 1, runs: steps.map(|step| step.map(describe)) })
}

fn in_events([a, b]: [&History; 2]) -> Option<Difference> {
    let (_, events) = first_unequal([&a.events, &b.events], Event::eq)?;
    let looks_the_same = matches!(events, [Some(a), Some(b)] if a.text == b.text && a.digest != b.digest);
    let describe = |event: &Event| {
        let hint = if looks_the_same { " (the bytes that are not shown differ)" } else { "" };
        format!("{}, {}{hint}", at(event.elapsed), event.text)
    };
    let step = events.iter().flatten().map(|event| event.step).min()?;
    Some(Difference { step, runs: events.map(|event| event.map(describe)) })
}

/// None if the two runs were alike.
pub(super) fn explain_difference(histories: [&History; 2]) -> Option<String> {
    let Difference { step, runs } =
        [in_steps(histories), in_events(histories)].into_iter().flatten().min_by_key(|found| found.step)?;
    let [first, second] = runs.map(|run| run.unwrap_or_else(|| "nothing more".to_owned()));
    Some(format!(
        "it is not deterministic. Two runs first differ at step {step}:\n  first run:   {first}\n  second run:  {second}\n\
         It depends on something that no seed controls, such as a static, a file, an address in memory or a descriptor's number."
    ))
}
