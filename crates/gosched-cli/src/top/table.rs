//! Laying out tables. Every cell is made safe for a terminal here.

use console::{Alignment, measure_text_width, pad_str, style};

use crate::text;

pub struct Table {
    /// A column whose heading begins with `>` is aligned to the right.
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// The number of lines, with the heading.
    pub fn height(&self) -> usize {
        1 + self.rows.len()
    }

    /// At most `height` lines, the last of which counts the rows that did not fit.
    pub fn lines(&self, height: usize) -> Vec<String> {
        let shown = if self.height() <= height { self.rows.len() } else { height.saturating_sub(2) };
        let mut cells = vec![Vec::from_iter(self.headings.iter().map(|name| name.trim_start_matches('>').to_owned()))];
        cells.extend(self.rows[..shown].iter().map(|row| row.iter().map(|cell| text::line(cell)).collect()));
        let widest = |column: usize| cells.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let widths = Vec::from_iter((0..self.headings.len()).map(widest));
        let lay_out = |row: &Vec<String>| {
            let pad = |column: usize| {
                let side = if self.headings[column].starts_with('>') { Alignment::Right } else { Alignment::Left };
                pad_str(&row[column], widths[column], side, None)
            };
            Vec::from_iter((0..row.len()).map(pad)).join("  ")
        };
        let mut lines = Vec::from_iter(cells.iter().map(lay_out));
        lines[0] = style(&lines[0]).reverse().to_string();
        if shown < self.rows.len() {
            lines.push(style(format!("and {} more", self.rows.len() - shown)).dim().to_string());
        }
        lines.truncate(height);
        lines
    }
}

pub fn side_by_side(left: &[String], right: &[String]) -> Vec<String> {
    let width = left.iter().map(|line| measure_text_width(line)).max().unwrap_or(0);
    let join = |row: usize| {
        let [left, right] = [left, right].map(|lines| lines.get(row).map_or("", String::as_str));
        format!("{}   {right}", pad_str(left, width, Alignment::Left, None))
    };
    (0..left.len().max(right.len())).map(join).collect()
}

/// Shares `room` out evenly, except that none gets more than it wants.
pub fn share<const N: usize>(room: usize, wants: [usize; N]) -> [usize; N] {
    let mut shares = [0; N];
    for _ in 0..room {
        let Some(smallest) = (0..N).filter(|&n| shares[n] < wants[n]).min_by_key(|&n| shares[n]) else { break };
        shares[smallest] += 1;
    }
    shares
}
