//! The executable and the libraries that are loaded, and whether their files are still the ones that were loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{ElfFile64, NoteIterator};
use object::{NativeEndian, Object, ReadCache};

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
    /// The executable comes first.
    pub(in crate::debug) fn all() -> Vec<LoadedObject> {
        unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
            // SAFETY: the loader passes a description that is valid until we return, and the list that we gave it.
            unsafe {
                let objects = &mut *objects.cast::<Vec<LoadedObject>>();
                objects.extend(LoadedObject::of(&*info, objects.is_empty()));
            }
            0
        }
        // Its first call may wait for another thread, which must not happen under the loader's lock.
        executable_path();
        let mut objects = Vec::<LoadedObject>::new();
        // SAFETY: the list outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
        objects
    }

    /// None if it has no code.
    ///
    /// # Safety
    /// `info` must be the loader's description of an object that stays loaded meanwhile.
    unsafe fn of(info: &libc::dl_phdr_info, is_executable: bool) -> Option<LoadedObject> {
        // SAFETY: the loader gives this array and its length.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let base = info.dlpi_addr as usize;
        let range = |header: &libc::Elf64_Phdr| {
            let start = base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        };
        let segments = |flag| headers.iter().filter(move |it| it.p_type == libc::PT_LOAD && it.p_flags & flag != 0);
        let build_id = headers.iter().filter(|header| header.p_type == libc::PT_NOTE).find_map(|header| {
            let notes = range(header);
            segments(libc::PF_R).map(range).find(|segment| segment.start <= notes.start && notes.end <= segment.end)?;
            // SAFETY: the notes are in a readable segment.
            build_id_in(unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) }, header.p_align)
        });
        let path = if is_executable {
            executable_path()
        } else {
            // SAFETY: the loader gives a terminated string.
            Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(info.dlpi_name) }.to_bytes()))
        };
        let first = segments(libc::PF_X).next()?;
        Some(LoadedObject {
            path: path.to_owned(),
            code: range(first).start..range(segments(libc::PF_X).next_back()?).end,
            #[cfg(feature = "inspect")]
            code_offset: first.p_offset as usize,
            build_id,
            base,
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
