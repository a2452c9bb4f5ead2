//! The format that a file's name asks for.

use std::path::Path;

use anyhow::{Result, bail};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    FlameGraph,
    Pprof,
    Folded,
    Text,
    Perfetto,
}

/// The endings that name each format. Some name several.
const ENDINGS: [(Format, &[&str]); 5] = [
    (Format::FlameGraph, &["svg"]),
    (Format::Pprof, &["pprof", "pb", "prof", "profile", "proto", "pgo", "gz", "out"]),
    (Format::Folded, &["folded", "collapsed", "txt"]),
    (Format::Text, &["txt", "out"]),
    (Format::Perfetto, &["pftrace", "perfetto-trace", "pb", "proto", "out"]),
];

/// The endings of formats that we never write.
const FOREIGN: [&str; 13] =
    ["png", "jpg", "jpeg", "gif", "pdf", "html", "json", "csv", "dot", "svgz", "zip", "xz", "zst"];

impl Format {
    /// Which of a command's formats `path` is to get: the first, unless its ending names another.
    pub fn choose(path: &Path, offered: &[Format]) -> Result<Format> {
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let named = ENDINGS.iter().filter(|(_, endings)| endings.contains(&&*ending));
        let named: Vec<_> = named.map(|&(format, _)| format).collect();
        let is_foreign = FOREIGN.contains(&&*ending) || path.to_string_lossy().to_lowercase().ends_with(".svg.gz");
        if !is_foreign {
            if named.is_empty() {
                return Ok(offered[0]);
            }
            if let Some(&format) = offered.iter().find(|format| named.contains(format)) {
                return Ok(format);
            }
        }
        let usual = ENDINGS.iter().filter(|(format, _)| offered.contains(format));
        let usual: Vec<_> = usual.map(|(_, endings)| format!(".{}", endings[0])).collect();
        bail!("{} is named for another format than this command writes: use {}", path.display(), usual.join(" or "))
    }
}
