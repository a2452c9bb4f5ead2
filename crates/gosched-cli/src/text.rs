//! Making what a server sent safe to show, and numbers short.

use std::time::Duration;

/// Spells out the characters that a terminal would obey, that reorder text, or that XML forbids.
pub fn line(text: &str) -> String {
    escape_all_but(text, &[])
}

/// Escapes what [`line`] does, apart from line breaks and tabs.
pub fn lines(text: &str) -> String {
    escape_all_but(text, &['\n', '\t'])
}

fn escape_all_but(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let is_active = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if (c.is_control() || is_active) && !kept.contains(&c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A count in short form, such as `950`, `12.3k` or `4.0M`.
pub fn count(count: f64) -> String {
    match count {
        ..9999.5 => format!("{count:.0}"),
        ..999_950.0 => format!("{:.1}k", count / 1e3),
        _ => format!("{:.1}M", count / 1e6),
    }
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..1e-3 => format!("{:.0} µs", seconds * 1e6),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}
