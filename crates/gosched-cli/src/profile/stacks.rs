//! Folded stacks: a line for each stack, with semicolons between its frames, outermost first, and then its value.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::text;

/// The rows of the table.
const ROWS: usize = 8;

pub struct Stacks {
    stacks: Vec<(String, u64)>,
    unit: Unit,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Microseconds,
    Goroutines,
}

impl Stacks {
    /// None if the text is not folded stacks.
    pub fn parse(folded: &str, unit: Unit) -> Option<Stacks> {
        let parse = |line: &str| {
            let (stack, value) = line.rsplit_once(' ')?;
            Some((if stack.is_empty() { "(no stack)".into() } else { text::line(stack) }, value.parse().ok()?))
        };
        Some(Stacks { stacks: folded.lines().map(parse).collect::<Option<_>>()?, unit })
    }

    pub fn total(&self) -> u64 {
        self.stacks.iter().map(|(_, value)| value).sum()
    }

    pub fn flame_graph(&self, title: String) -> io::Result<Vec<u8>> {
        let mut options = Options::default();
        options.title = title;
        options.count_name = match self.unit {
            Unit::Microseconds => "µs".into(),
            Unit::Goroutines => "goroutines".into(),
        };
        options.deterministic = true;
        // The end of a path tells more than its start.
        options.text_truncate_direction = TextTruncateDirection::Left;
        let lines: Vec<_> = self.stacks.iter().map(|(stack, value)| format!("{stack} {value}")).collect();
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
        Ok(svg)
    }

    /// The total, and then the functions with the most.
    pub fn table(&self) -> String {
        let mut sums = HashMap::<_, u64>::new();
        for (stack, value) in self.stacks.iter() {
            *sums.entry(charged_function(stack)).or_default() += value;
        }
        let mut rows = Vec::from_iter(sums);
        rows.sort_unstable_by_key(|&(function, sum)| (Reverse(sum), function));
        let amount = |sum: u64| match self.unit {
            Unit::Microseconds => text::duration(Duration::from_micros(sum)),
            Unit::Goroutines => sum.to_string(),
        };
        let row = |&(function, sum): &(&str, u64)| {
            format!("{:>6.1}% {:>9}  {function}\n", 100.0 * sum as f64 / self.total() as f64, amount(sum))
        };
        format!("{}\n{}", amount(self.total()), rows.iter().take(ROWS).map(row).collect::<String>())
    }
}

/// The innermost function that is not the standard library's or the runtime's, nor called by them alone, as libc is.
/// A closure counts as the function that it is in.
fn charged_function(stack: &str) -> &str {
    let is_library = |function: &&str| {
        let path = function.trim_start_matches(['<', '&']).trim_start_matches("mut ");
        let is_of_primitive = function.starts_with('<') && path.split('>').next().is_some_and(|of| !of.contains("::"));
        is_of_primitive
            || ["std::", "core::", "alloc::", "gosched::", "0x"].iter().any(|library| path.starts_with(library))
    };
    let frames: Vec<_> = stack.split(';').collect();
    let is_own = |index: &usize| {
        let frame = frames[*index];
        let caller = frames[index.saturating_sub(1)];
        !is_library(&frame) && (frame.contains("::") || caller.contains("::") && !is_library(&caller))
    };
    frames[(0..frames.len()).rfind(is_own).unwrap_or(frames.len() - 1)].trim_end_matches("::{{closure}}")
}

#[cfg(test)]
mod tests {
    use super::charged_function;

    #[test]
    fn time_in_libraries_counts_towards_the_programs_function() {
        assert_eq!(charged_function("app::main;app::save;std::fs::File::sync_data;fdatasync;__syscall"), "app::save");
        assert_eq!(charged_function("app::main;app::parse;c_checksum"), "c_checksum");
        assert_eq!(charged_function("app::main;<&std::net::TcpStream as std::io::Read>::read;0x7f00"), "app::main");
        assert_eq!(charged_function("app::count;app::count::{{closure}};<u32>::isqrt"), "app::count");
        assert_eq!(charged_function("gosched::sched::search;epoll_wait"), "epoll_wait");
    }
}
