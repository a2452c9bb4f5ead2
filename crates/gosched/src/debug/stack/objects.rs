//! The executable and the libraries that are loaded, and whether their files are still the ones that were loaded.

#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{ElfFile64, NoteIterator};
use object::{NativeEndian, Object, ReadCache};

use crate::sys::loader;

/// Opens the running executable, even after it has been deleted.
pub(super) const RUNNING_EXECUTABLE: &str = "/proc/self/exe";

#[derive(PartialEq)]
pub(in crate::debug) struct LoadedObject {
    pub(in crate::debug) path: PathBuf,
    pub(in crate::debug) code: Range<usize>,
    /// Where in the file `code` begins.
    #[cfg(feature = "inspect")]
    pub(in crate::debug) code_offset: usize,
    pub(in crate::debug) build_id: Option<Vec<u8>>,
    /// What is added to the addresses in the file.
    pub(super) base: usize,
    pub(super) is_executable: bool,
}

impl LoadedObject {
    /// Every loaded object that has code. The executable comes first.
    pub(in crate::debug) fn all() -> Vec<LoadedObject> {
        // Its first call may wait for another thread, which must not happen under the loader's lock.
        executable_path();
        let mut objects = Vec::new();
        loader::for_each_object(|object| {
            let is_executable = objects.is_empty();
            objects.extend(LoadedObject::of(&object, is_executable));
        });
        objects
    }

    /// None if the object has no code.
    fn of(object: &loader::Object<'_>, is_executable: bool) -> Option<LoadedObject> {
        let path =
            if is_executable { executable_path() } else { Path::new(OsStr::from_bytes(object.name().to_bytes())) };
        Some(LoadedObject {
            path: path.to_owned(),
            code: object.code()?,
            #[cfg(feature = "inspect")]
            code_offset: object.code_offset()?,
            build_id: object.notes().find_map(|(notes, alignment)| build_id_in(notes, alignment)),
            base: object.base(),
            is_executable,
        })
    }

    /// Whether its path now leads to another file or to none, as after a deploy or an upgrade.
    pub(super) fn is_replaced(&self) -> bool {
        if self.is_executable {
            let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
            return identity(RUNNING_EXECUTABLE.as_ref()).is_some_and(|running| identity(&self.path) != Some(running));
        }
        let Ok(file) = File::open(&self.path) else { return true };
        let file = ReadCache::new(file);
        let Ok(elf) = ElfFile64::<NativeEndian, _>::parse(&file) else { return true };
        elf.build_id().ok().flatten() != self.build_id.as_deref()
    }
}

/// The path when it was first asked for, which is when `backtrace` learns the one that it keeps.
fn executable_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let path = std::env::current_exe().unwrap_or_default();
        let path = path.as_os_str().as_bytes();
        OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
    });
    &PATH
}

fn build_id_in(notes: &[u8], alignment: u64) -> Option<Vec<u8>> {
    let mut notes = NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, alignment, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec());
        }
    }
    None
}
