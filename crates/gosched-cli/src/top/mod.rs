//! `gosched top`: a live view of the scheduler.

mod reading;
mod table;
mod terminal;
mod view;

use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::Client;
use crate::{output, parse_duration};
use reading::Reading;
use terminal::Screen;
use view::View;

#[derive(clap::Args)]
pub struct Options {
    /// The time between updates, such as 2 or 500ms
    #[arg(long, short, value_name = "TIME", default_value = "1", value_parser = parse_duration)]
    interval: Duration,
    /// Print one view and exit, as it does when the output is not a terminal
    #[arg(long)]
    once: bool,
}

enum Event {
    Reading(Result<Box<Reading>>),
    Redraw,
    Pause,
    Signal(i32),
    Quit,
}

pub fn run(client: Client, options: Options) -> Result<()> {
    // Before the screen changes, so that a wrong address is an ordinary error.
    let mut view = View::new(client.address.to_string(), Reading::take(&client, Duration::ZERO)?);
    if options.once || !io::stdout().is_terminal() {
        view.update(Reading::take(&client, options.interval)?);
        return output::print((view.report().join("\n") + "\n").as_bytes());
    }

    let (sender, events) = mpsc::channel();
    let screen = Screen::open(&sender).context("cannot use the terminal; try --once")?;
    // On a thread of its own, so that keys work while the program is slow to answer.
    thread::spawn(move || -> Result<(), mpsc::SendError<_>> {
        loop {
            let next = Instant::now() + options.interval;
            sender.send(Event::Reading(Reading::take(&client, options.interval).map(Box::new)))?;
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
    });
    loop {
        screen.draw(&view.screen(screen.size()?))?;
        match events.recv()? {
            Event::Reading(_) if view.paused => {}
            Event::Reading(Ok(reading)) => view.update(*reading),
            Event::Reading(Err(error)) => view.error = Some(format!("{error:#}")),
            Event::Redraw => {}
            Event::Pause => view.paused = !view.paused,
            Event::Signal(signal) => screen.act_by_default(signal)?,
            Event::Quit => return Ok(()),
        }
    }
}
