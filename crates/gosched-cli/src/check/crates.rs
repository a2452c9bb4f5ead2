//! The crates that keep something for each thread, and so for each goroutine.

use super::lock_file::{LockFile, Package};
use super::{Finding, Severity, allocators};

/// A crate that walks a list of all the threads that have used it.
struct Visitor {
    name: &'static str,
    /// Crates that use it only on a pool of threads of their own.
    harmless_users: &'static [&'static str],
    harm: &'static str,
    remedy: &'static str,
    line: &'static str,
}

const VISITORS: [Visitor; 3] = [
    Visitor {
        name: "arc-swap",
        harmless_users: &[],
        harm: "a goroutine's first use, and every write, takes longer with each live goroutine that has used it",
        remedy: "Past a thousand goroutines, log with tracing or env_logger in place of log4rs, and replace your own ArcSwap<T> with",
        line: "std::sync::RwLock<Arc<T>>",
    },
    Visitor {
        name: "crossbeam-epoch",
        harmless_users: &["crossbeam-deque"],
        harm: "each use takes longer with each live goroutine that has used it, and the memory for them stays",
        remedy: "Past a thousand goroutines, let only a fixed few use what is built on it, or use a map with plain locks",
        line: "cargo add dashmap",
    },
    Visitor {
        name: "seize",
        harmless_users: &[],
        harm: "each write takes longer with each live goroutine that has used it",
        remedy: "Past a thousand goroutines, let only a fixed few use what is built on it, or use a map with plain locks",
        line: "cargo add dashmap",
    },
];

pub fn findings(lock: &LockFile) -> Vec<Finding> {
    let visitors = VISITORS.iter().filter_map(|visitor| visitor.finding(lock));
    unpatched_slab(lock).into_iter().chain(allocators::findings(lock)).chain(visitors).collect()
}

impl Visitor {
    fn finding(&self, lock: &LockFile) -> Option<Finding> {
        lock.named(self.name).next()?;
        let mut users = lock.users_of(self.name);
        let has_users = !users.is_empty();
        users.retain(|user| !self.harmless_users.contains(user));
        if has_users && users.is_empty() {
            return None;
        }
        let problem = format!("{} keeps a record for each thread: {}.", used_by(self.name, &users), self.harm);
        Some(Finding::warning(problem, self.remedy, &[self.line]))
    }
}

fn unpatched_slab(lock: &LockFile) -> Option<Finding> {
    const SLAB: &str = "sharded-slab";
    // The stand-in has the original's name and version, and comes from a path or from git. A copy of the original may
    // too, so its dependency tells them apart.
    let is_stand_in = |package: &Package| {
        package.source.as_ref().is_none_or(|source| source.starts_with("git+")) && !package.depends_on("lazy_static")
    };
    lock.named(SLAB).find(|package| !is_stand_in(package))?;
    let problem = format!("{} panics when a 4,097th live goroutine makes a span.", used_by(SLAB, &lock.users_of(SLAB)));
    let finding = if lock.is_patch_asked_for(SLAB) {
        let remedy =
            "Cargo.toml has a patch for it, but gosched's stand-in is not in force. Check where it points, and run";
        Finding::warning(problem, remedy, &["cargo update sharded-slab"])
    } else {
        let remedy = format!("Add gosched's stand-in to {}, by path or git", lock.root().join("Cargo.toml").display());
        let patch = r#"sharded-slab = { path = "path/to/gosched/patches/sharded-slab" }"#;
        Finding::warning(problem, &remedy, &["[patch.crates-io]", patch])
    };
    Some(Finding { severity: Severity::Error, ..finding })
}

fn used_by(name: &str, users: &[&str]) -> String {
    if users.is_empty() { name.to_owned() } else { format!("{name} (used by {})", users.join(", ")) }
}
