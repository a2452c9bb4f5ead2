//! Taking over the terminal, and giving it back however we leave.

use std::io::{self, Write};
use std::sync::mpsc::Sender;
use std::{panic, thread};

use crossterm::event::{self, Event as Input, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::Event;

/// The terminal is ours while this lives.
pub struct Screen(());

impl Screen {
    /// Keys, changes of size and signals are sent to `events`.
    pub fn open(events: &Sender<Event>) -> io::Result<Screen> {
        let (mut signals, sender) = (Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?, events.clone());
        thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal)).ok()));
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // First, or the message would vanish with the alternate screen.
            leave();
            report(info);
            std::process::exit(101);
        }));
        let screen = Screen(());
        enter()?;
        let sender = events.clone();
        thread::spawn(move || {
            while let Ok(input) = event::read() {
                _ = meaning(input).map(|event| sender.send(event));
            }
            _ = sender.send(Event::Quit);
        });
        Ok(screen)
    }

    /// Columns and rows.
    pub fn size(&self) -> io::Result<(usize, usize)> {
        terminal::size().map(|(columns, rows)| (columns.into(), rows.into()))
    }

    /// The lines must fit.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let mut frame = Vec::new();
        for row in 0..terminal::size()?.1 {
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            frame.extend(lines.get(usize::from(row)).into_iter().flat_map(|line| line.bytes()));
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }

    /// Does what the signal does by default, with the terminal as we found it. Returns if that is only a stop.
    pub fn obey(&self, signal: i32) -> io::Result<()> {
        leave();
        emulate_default_handler(signal)?;
        enter()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)
}

/// It can fail only if the terminal has gone.
fn leave() {
    _ = execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
    _ = terminal::disable_raw_mode();
}

/// In raw mode, the keys that would send signals are only keys.
fn meaning(input: Input) -> Option<Event> {
    let Input::Key(key) = input else { return Some(Event::Redraw) };
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => Some(Event::Quit),
        (KeyCode::Char('z'), true) => Some(Event::Signal(SIGTSTP)),
        (KeyCode::Char(' '), _) => Some(Event::Pause),
        _ => None,
    }
}
