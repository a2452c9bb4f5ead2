//! Allocators that give each thread a heap. The lock file cannot say whether one is wrapped, so the source is searched.

use std::fs;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::Finding;
use super::lock_file::LockFile;

/// Each crate, its allocator's type, and the memory that it takes for a goroutine.
const ALLOCATORS: [(&str, &str, &str); 3] = [
    ("mimalloc", "MiMalloc", "223 KB"),
    ("tikv-jemallocator", "Jemalloc", "48 KB"),
    ("jemallocator", "Jemalloc", "48 KB"),
];

/// A `static` that is the global allocator.
struct Declaration {
    place: String,
    text: String,
}

pub fn findings(lock: &LockFile) -> Vec<Finding> {
    let locked = Vec::from_iter(ALLOCATORS.iter().filter(|(name, ..)| lock.named(name).next().is_some()));
    if locked.is_empty() {
        return Vec::new();
    }
    let declarations = declarations_under(lock.root());
    let is_wrapped = |declaration: &&Declaration| declaration.text.contains("PerThread");
    let mut findings = Vec::new();
    for (name, kind, memory) in locked {
        let mut bare = declarations.iter().filter(|declaration| !is_wrapped(declaration));
        let remedy = match bare.find(|declaration| declaration.text.contains(kind)) {
            Some(declaration) => format!("Wrap it, at {}", declaration.place),
            None if declarations.iter().any(|declaration| is_wrapped(&declaration)) => continue,
            None => "If it is the global allocator, wrap it".to_owned(),
        };
        let problem = format!("{name} gives each goroutine a heap of its own, of {memory} or more.");
        let wrapped = format!("static ALLOCATOR: gosched::PerThread<{kind}> = gosched::PerThread::new({kind});");
        findings.push(Finding::warning(problem, &remedy, &["#[global_allocator]", &wrapped]));
    }
    findings
}

fn declarations_under(root: &Path) -> Vec<Declaration> {
    let is_the_projects = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "target" || name == "vendor")
    };
    let entries = WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_the_projects).flatten();
    let mut declarations = Vec::new();
    for entry in entries.filter(|entry| entry.file_type().is_file() && entry.path().extension() == Some("rs".as_ref()))
    {
        let source = fs::read_to_string(entry.path()).unwrap_or_default();
        let code = Vec::from_iter(source.lines().map(|line| line.split("//").next().unwrap_or(line)));
        for (index, _) in code.iter().enumerate().filter(|(_, line)| line.contains("global_allocator")) {
            let last = code[index..].iter().position(|line| line.contains(';')).unwrap_or(0);
            let place = format!("{}:{}", entry.path().display(), index + 1);
            declarations.push(Declaration { place, text: code[index..=index + last].concat() });
        }
    }
    declarations
}
