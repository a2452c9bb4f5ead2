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
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        let sender = events.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                if sender.send(Event::Signal(signal)).is_err() {
                    return;
                }
            }
        });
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
                if let Some(event) = event_for(input) {
                    _ = sender.send(event);
                }
            }
            _ = sender.send(Event::Quit);
        });
        Ok(screen)
    }

    /// The terminal's columns and rows.
    pub fn size(&self) -> io::Result<(usize, usize)> {
        terminal::size().map(|(columns, rows)| (columns.into(), rows.into()))
    }

    /// Replaces what is shown with `lines`, which must fit.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let mut frame = Vec::new();
        for row in 0..terminal::size()?.1 {
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            if let Some(line) = lines.get(usize::from(row)) {
                frame.extend(line.bytes());
            }
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }

    /// Does what the signal does by default, with the terminal as we found it. Returns if that is only a stop.
    pub fn act_by_default(&self, signal: i32) -> io::Result<()> {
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

/// Gives the terminal back. Errors are ignored, since they mean that the terminal has gone.
fn leave() {
    _ = execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
    _ = terminal::disable_raw_mode();
}

/// What an input asks for. In raw mode, the keys that would send signals are only keys.
fn event_for(input: Input) -> Option<Event> {
    let Input::Key(key) = input else { return Some(Event::Redraw) };
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _) | (KeyCode::Char('c' | 'd'), true) => Some(Event::Quit),
        (KeyCode::Char('z'), true) => Some(Event::Signal(SIGTSTP)),
        (KeyCode::Char(' '), _) => Some(Event::Pause),
        _ => None,
    }
}
