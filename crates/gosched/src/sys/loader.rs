//! What the dynamic loader knows about this process.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::NonNull;

pub(crate) const LIBC: &CStr = c"libc.so.6";
pub(crate) const LIBPTHREAD: &CStr = c"libpthread.so.0";

pub(super) const DT_STRTAB: usize = 5;

/// The address of an exported symbol.
pub(crate) fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is terminated.
    found(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// The address that a symbol would have if the executable did not define it.
pub(crate) fn symbol_after_executable(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name is terminated.
    found(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) })
}

/// A function as a loaded library defines it, whatever replaces it or stands for it in the executable.
pub(crate) fn symbol_in(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the names are terminated, and nothing is loaded.
    unsafe {
        let library = found(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        found(libc::dlsym(library.as_ptr(), name.as_ptr()))
    }
}

fn found(address: *mut c_void) -> Option<NonNull<c_void>> {
    if address.is_null() {
        // SAFETY: reading the error keeps it from the application.
        unsafe { libc::dlerror() };
    }
    NonNull::new(address)
}

/// The executable or a shared library.
pub(crate) struct Object<'a>(&'a libc::dl_phdr_info);

impl Object<'_> {
    fn headers(&self) -> &[libc::Elf64_Phdr] {
        // SAFETY: the loader gives this array and its length, valid while it holds its lock.
        unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) }
    }

    /// The loaded segments that have all of `permissions` (`PF_*`).
    pub(crate) fn segments(&self, permissions: u32) -> impl Iterator<Item = Range<usize>> {
        let wanted = move |h: &&libc::Elf64_Phdr| h.p_type == libc::PT_LOAD && h.p_flags & permissions == permissions;
        self.headers().iter().filter(wanted).map(|header| {
            let start = (self.0.dlpi_addr + header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// From its first executable segment to its last.
    pub(crate) fn code(&self) -> Option<Range<usize>> {
        self.segments(libc::PF_X).reduce(|first, last| first.start..last.end)
    }

    /// What is added to the addresses in its file.
    pub(super) fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    fn segment_of_type(&self, kind: u32) -> Option<Range<usize>> {
        let header = self.headers().iter().find(|header| header.p_type == kind)?;
        let start = self.base() + header.p_vaddr as usize;
        Some(start..start + header.p_memsz as usize)
    }

    /// Where its `.eh_frame_hdr` is.
    pub(crate) fn unwind_index(&self) -> Option<Range<usize>> {
        self.segment_of_type(libc::PT_GNU_EH_FRAME)
    }

    /// What the loader makes read-only once it has relocated the object.
    pub(super) fn relocated_constants(&self) -> Option<Range<usize>> {
        self.segment_of_type(libc::PT_GNU_RELRO)
    }

    /// The value of one of the tags (`DT_*`) in its dynamic section.
    pub(super) fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let section = self.segment_of_type(libc::PT_DYNAMIC)?;
        // SAFETY: the segment is an array of tags and values.
        let entries = unsafe { std::slice::from_raw_parts(section.start as *const [usize; 2], section.len() / 16) };
        entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The same, for a tag whose value is an address.
    pub(super) fn dynamic_address(&self, tag: usize) -> Option<usize> {
        // The loader relocates the address only where it can write.
        self.dynamic_value(tag).map(|address| if self.contains(address) { address } else { self.base() + address })
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        self.segments(0).any(|segment| segment.contains(&address))
    }

    /// Whether it defines or uses a dynamic symbol of this name.
    pub(crate) fn mentions(&self, name: &CStr) -> bool {
        const DT_STRSZ: usize = 10;
        let Some((names, bytes)) = self.dynamic_address(DT_STRTAB).zip(self.dynamic_value(DT_STRSZ)) else {
            return false;
        };
        let name = name.to_bytes_with_nul();
        // SAFETY: those two tags give the table of names.
        unsafe { !libc::memmem(names as *const c_void, bytes, name.as_ptr().cast(), name.len()).is_null() }
    }

    /// Where the caller's copy of this object's thread-locals is.
    pub(crate) fn thread_locals(&self) -> Option<Range<usize>> {
        let header = self.headers().iter().find(|header| header.p_type == libc::PT_TLS)?;
        let start = self.0.dlpi_tls_data as usize;
        Some(start..start + header.p_memsz as usize)
    }
}

/// The first answer that `visit` gives. The executable comes first. It does go through a hook, which keeps a goroutine
/// from stopping meanwhile.
pub(crate) fn find_object<R>(mut visit: impl FnMut(Object<'_>) -> Option<R>) -> Option<R> {
    type Visitor<'a> = &'a mut dyn FnMut(Object<'_>) -> bool;
    unsafe extern "C" fn callback(info: *mut libc::dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the visitor that we gave it.
        unsafe { (*visitor.cast::<Visitor<'_>>())(Object(&*info)).into() }
    }
    let mut answer = None;
    let mut visitor: Visitor<'_> = &mut |object| {
        answer = visit(object);
        answer.is_some()
    };
    // SAFETY: the visitor outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visitor).cast()) };
    answer
}

/// The executable's own code.
pub(crate) fn executable_code() -> Range<usize> {
    find_object(|object| Some(object.code())).flatten().unwrap_or(0..0)
}

/// What is added to the addresses in the executable's file.
#[cfg(feature = "sim")]
pub(crate) fn executable_base() -> usize {
    find_object(|object| Some(object.0.dlpi_addr as usize)).unwrap_or(0)
}

/// How many objects the process has loaded, and how many it has unloaded.
pub(crate) fn generation() -> (u64, u64) {
    find_object(|object| Some((object.0.dlpi_adds, object.0.dlpi_subs))).unwrap_or_default()
}
