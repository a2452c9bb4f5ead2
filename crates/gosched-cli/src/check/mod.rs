//! `gosched check`: what in a project, and on this host, will hurt when there are many goroutines.

mod allocators;
mod crates;
mod host;
mod lock_file;

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::output::Output;
use crate::text;
use lock_file::LockFile;

/// One thing that will hurt.
struct Finding {
    severity: Severity,
    /// What is wrong, and what comes of it.
    problem: String,
    /// What to do, in words.
    remedy: String,
    /// The lines to type or to add.
    lines: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    /// The program will fail.
    Error,
    /// It will be slow or large, or will meet a limit.
    Warning,
}

impl Finding {
    fn warning(problem: String, remedy: &str, lines: &[&str]) -> Finding {
        let lines = lines.iter().map(ToString::to_string).collect();
        Finding { severity: Severity::Warning, problem, remedy: remedy.to_owned(), lines }
    }
}

pub fn run() -> Result<()> {
    let project = LockFile::find(&std::env::current_dir()?).map(|lock| (crates::findings(&lock), lock.path));
    let mut report = String::new();
    if let Ok((findings, path)) = &project {
        write_section(&mut report, &path.display().to_string(), findings)?;
        report.push('\n');
    }
    // The host is worth checking even where there is no project, as on a server.
    write_section(&mut report, "This host", &host::findings(&host::Limits::read()))?;
    Output::Standard.write(text::lines(&report).as_bytes())?;
    let (findings, _) = project?;
    let will_fail = findings.iter().any(|finding| finding.severity == Severity::Error);
    ensure!(!will_fail, "the program will fail with many goroutines: see the error above");
    Ok(())
}

fn write_section(report: &mut String, title: &str, findings: &[Finding]) -> std::fmt::Result {
    writeln!(report, "{title}:{}", if findings.is_empty() { " nothing to mend" } else { "" })?;
    for finding in findings {
        let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
        writeln!(report, "\n{severity}: {}\n  {}:", finding.problem, finding.remedy)?;
        for line in &finding.lines {
            writeln!(report, "      {line}")?;
        }
    }
    Ok(())
}
