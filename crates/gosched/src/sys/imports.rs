//! The words through which a loaded object reaches other objects' functions, and pointing them elsewhere.

use std::ffi::{CStr, CString, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use rustix::mm::{MprotectFlags, mprotect};

use super::loader::{self, Object};
use super::memory::page_size;

const DT_PLTRELSZ: usize = 2;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// The kind of relocation that the loader may put off until the first call.
const JUMP_SLOT: u32 = if cfg!(target_arch = "x86_64") { 7 } else { 1026 };

/// A word that the loader fills with the address of a symbol.
struct Import<'a> {
    name: &'a CStr,
    word: usize,
    may_be_unbound: bool,
    /// Whether the object has no definition of its own.
    is_undefined: bool,
}

fn imports<'a>(object: &'a Object<'_>) -> impl Iterator<Item = Import<'a>> {
    let table = |start, bytes| match (object.dynamic_address(start), object.dynamic_value(bytes)) {
        // SAFETY: the dynamic section gives this array and its size.
        (Some(start), Some(bytes)) => unsafe {
            std::slice::from_raw_parts(start as *const libc::Elf64_Rela, bytes / size_of::<libc::Elf64_Rela>())
        },
        _ => &[],
    };
    let relocations = table(DT_RELA, DT_RELASZ).iter().chain(table(DT_JMPREL, DT_PLTRELSZ));
    let symbols = object.dynamic_address(DT_SYMTAB);
    let names = object.dynamic_address(loader::DT_STRTAB);
    relocations.filter(|relocation| relocation.r_info >> 32 != 0).filter_map(move |relocation| {
        // SAFETY: a relocation names an entry of the symbol table, and that a terminated string in the table of names.
        unsafe {
            let symbol = &*(symbols? as *const libc::Elf64_Sym).add((relocation.r_info >> 32) as usize);
            Some(Import {
                name: CStr::from_ptr((names? + symbol.st_name as usize) as *const _),
                word: object.base() + relocation.r_offset as usize,
                may_be_unbound: relocation.r_info as u32 == JUMP_SLOT,
                is_undefined: symbol.st_shndx == 0,
            })
        }
    })
}

/// A loaded object, known by where its code starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Loaded(usize);

impl Loaded {
    pub(crate) fn containing(address: usize) -> Option<Loaded> {
        loader::find_object(|object| if object.contains(address) { Some(Loaded(object.code()?.start)) } else { None })
    }

    fn visit<R>(self, mut f: impl FnMut(&Object<'_>) -> R) -> Option<R> {
        loader::find_object(|object| if object.contains(self.0) { Some(f(&object)) } else { None })
    }

    /// Each symbol that the object uses and does not define, with the address that the loader gives it.
    pub(crate) fn needs(self) -> Vec<(CString, usize)> {
        let undefined_names = |object: &Object<'_>| -> Vec<CString> {
            imports(object).filter(|import| import.is_undefined).map(|import| import.name.into()).collect()
        };
        // `dlsym` may not be called during a visit, since `dlopen` takes the same two locks in the other order.
        let names = self.visit(undefined_names).unwrap_or_default();
        names
            .into_iter()
            .filter_map(|name| loader::symbol(&name).map(|found| (name, found.as_ptr() as usize)))
            .collect()
    }

    /// The object, and the libraries that it calls, directly or through one another.
    pub(crate) fn with_libraries(self) -> Vec<Loaded> {
        let executable = Loaded(loader::executable_code().start);
        let mut found = vec![self];
        let mut searched = 0;
        while let Some(&object) = found.get(searched) {
            for library in object.needs().into_iter().filter_map(|(_, address)| Loaded::containing(address)) {
                if library != executable && !found.contains(&library) {
                    found.push(library);
                }
            }
            searched += 1;
        }
        found
    }

    /// Makes the object's calls of each function go to its new address.
    ///
    /// # Safety
    /// Each new function must be able to stand in for the old one, at any moment.
    pub(crate) unsafe fn redirect(self, redirections: &[Redirection<'_>]) {
        self.visit(|object| {
            for import in imports(object) {
                if let Some(redirection) = redirections.iter().find(|redirection| redirection.name == import.name) {
                    // SAFETY: as the caller promises.
                    unsafe { redirection.apply(object, &import) };
                }
            }
        });
    }
}

pub(crate) struct Redirection<'a> {
    pub(crate) name: &'a CStr,
    pub(crate) from: usize,
    pub(crate) to: usize,
}

impl Redirection<'_> {
    /// # Safety
    /// As for [`Loaded::redirect`].
    unsafe fn apply(&self, object: &Object<'_>, import: &Import<'_>) {
        let is_data = object.segments(libc::PF_W).any(|segment| segment.contains(&import.word));
        if !is_data || !import.word.is_multiple_of(size_of::<usize>()) {
            return;
        }
        let page = import.word - import.word % page_size();
        // The loader protects whole pages only, and leaves the last one writable if the range ends inside it.
        let is_protected = object
            .relocated_constants()
            .is_some_and(|range| range.start < page + page_size() && page + page_size() <= range.end);
        // SAFETY: the word is aligned and mapped, and the page gets its protection back.
        unsafe {
            let word = AtomicUsize::from_ptr(import.word as *mut usize);
            // The word may be a variable that the object has since set to another function.
            if !import.may_be_unbound && word.load(Relaxed) != self.from {
                return;
            }
            let protect = |access| mprotect(page as *mut c_void, page_size(), access).is_ok();
            if is_protected && !protect(MprotectFlags::READ | MprotectFlags::WRITE) {
                return;
            }
            // Release keeps what the new function needs ahead of this. Its callers are not Rust's, so none acquires.
            word.store(self.to, Release);
            if is_protected {
                protect(MprotectFlags::READ);
            }
        }
    }
}
