//! Finding and reading a project's `Cargo.lock`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

const REMAKE: &str = "run `cargo generate-lockfile`";

#[derive(Deserialize)]
pub struct LockFile {
    #[serde(skip)]
    pub path: PathBuf,
    #[serde(default, rename = "package")]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    /// None for a crate that is found by its path.
    pub source: Option<String>,
    /// Each is a name, perhaps followed by a version and a source.
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Package {
    pub fn depends_on(&self, name: &str) -> bool {
        self.dependencies.iter().any(|dependency| dependency.split(' ').next() == Some(name))
    }
}

impl LockFile {
    /// The lock file of the project or workspace that `folder` is in.
    pub fn find(folder: &Path) -> Result<LockFile> {
        for ancestor in folder.ancestors() {
            let path = ancestor.join("Cargo.lock");
            if path.exists() {
                return LockFile::read(&path).with_context(|| format!("cannot read {}", path.display()));
            }
            // A lock file that is further up is another project's.
            if manifest_in(ancestor).is_some_and(|manifest| manifest.contains_key("workspace")) {
                bail!("the workspace in {} has no Cargo.lock: {REMAKE}", ancestor.display());
            }
        }
        bail!("there is no Cargo.lock in {} or above it: go to a project's folder, or {REMAKE}", folder.display())
    }

    fn read(path: &Path) -> Result<LockFile> {
        ensure!(path.is_file(), "it is not a file");
        let text = fs::read_to_string(path)?;
        let lock: LockFile = toml::from_str(&text).map_err(|error| {
            let line = text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&b| b == b'\n').count() + 1;
            anyhow!("line {line}: {}; mend it, or {REMAKE}", error.message())
        })?;
        ensure!(!lock.packages.is_empty(), "it lists no packages: {REMAKE}");
        Ok(LockFile { path: path.to_owned(), ..lock })
    }

    /// The project's top folder.
    pub fn root(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Every version of a crate.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(move |package| package.name == name)
    }

    /// The names of the crates that depend on one directly.
    pub fn users_of(&self, name: &str) -> Vec<&str> {
        let users = self.packages.iter().filter(|package| package.depends_on(name));
        let mut users = Vec::from_iter(users.map(|package| package.name.as_str()));
        users.dedup();
        users
    }

    /// Whether the root manifest has a patch for a crate, which need not be in force.
    pub fn is_patch_asked_for(&self, name: &str) -> bool {
        manifest_in(self.root()).is_some_and(|manifest| {
            manifest.get("patch").and_then(|patches| patches.get("crates-io")?.get(name)).is_some()
        })
    }
}

fn manifest_in(folder: &Path) -> Option<toml::Table> {
    fs::read_to_string(folder.join("Cargo.toml")).ok()?.parse().ok()
}
