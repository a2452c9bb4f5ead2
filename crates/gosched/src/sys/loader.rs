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
        self.headers().iter().filter(wanted).map(|header| self.range_of(header))
    }

    /// Where a segment is in memory.
    fn range_of(&self, header: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.base() + header.p_vaddr as usize;
        start..start + header.p_memsz as usize
    }

    /// The path from which the object was loaded. The executable's is empty.
    pub(crate) fn name(&self) -> &CStr {
        // SAFETY: the loader gives a terminated string, valid while it holds its lock.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    /// The contents and the alignment of each segment of notes that can be read.
    pub(crate) fn notes(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.headers().iter().filter(|header| header.p_type == libc::PT_NOTE).filter_map(|header| {
            let notes = self.range_of(header);
            if !self.segments(libc::PF_R).any(|segment| segment.start <= notes.start && notes.end <= segment.end) {
                return None;
            }
            // SAFETY: the notes are in a readable segment, which stays mapped while the loader holds its lock.
            Some((unsafe { std::slice::from_raw_parts(notes.start as *const u8, notes.len()) }, header.p_align))
        })
    }

    /// Where in the object's file its first executable segment begins.
    #[cfg(feature = "inspect")]
    pub(crate) fn code_offset(&self) -> Option<usize> {
        let is_code = |header: &&libc::Elf64_Phdr| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0;
        Some(self.headers().iter().find(is_code)?.p_offset as usize)
    }

    /// The addresses from the object's first executable segment to its last.
    pub(crate) fn code(&self) -> Option<Range<usize>> {
        self.segments(libc::PF_X).reduce(|first, last| first.start..last.end)
    }

    /// What is added to the addresses in its file.
    pub(crate) fn base(&self) -> usize {
        self.0.dlpi_addr as usize
    }

    fn segment_of_type(&self, kind: u32) -> Option<Range<usize>> {
        let header = self.headers().iter().find(|header| header.p_type == kind)?;
        Some(self.range_of(header))
    }

    /// Its `.eh_frame_hdr`, and its `.eh_frame` with the rest of that segment: nothing that is loaded says where it ends.
    pub(crate) fn unwind_tables(&self) -> Option<(&[u8], &[u8])> {
        // SAFETY: both are in readable segments, which stay mapped while the object does.
        let bytes = |range: Range<usize>| unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        let index = bytes(self.segment_of_type(libc::PT_GNU_EH_FRAME)?);
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let header = gimli::EhFrameHdr::new(index, gimli::NativeEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
        let frames_at = header.eh_frame_ptr().direct().ok()? as usize;
        let segment = self.segments(libc::PF_R).find(|segment| segment.contains(&frames_at))?;
        Some((index, bytes(frames_at..segment.end)))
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

    /// The value of a dynamic tag that holds an address, relocated.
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

/// Finds the object that holds an address, without the loader's lock, which a program's callback may hold for any time.
pub(crate) struct ObjectFinder {
    executable: Headers,
    executable_code: Range<usize>,
    /// `_dl_find_object`, of glibc 2.35. Without it, no library is found.
    find: Option<unsafe extern "C" fn(usize, *mut FoundObject) -> c_int>,
}

/// Where an object's program headers are.
#[derive(Clone, Copy, Default)]
struct Headers {
    base: usize,
    address: usize,
    count: u16,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    /// The object's first segment starts with the head of its file.
    start: *const libc::Elf64_Ehdr,
    end: usize,
    /// Its first field is what is added to the addresses in the file.
    link_map: *const usize,
    rest: [usize; 8],
}

impl ObjectFinder {
    pub(crate) fn new() -> ObjectFinder {
        let headers_of = |object: Object<'_>| {
            Some(Headers { base: object.base(), address: object.0.dlpi_phdr as usize, count: object.0.dlpi_phnum })
        };
        // SAFETY: that is its signature.
        let find = symbol(c"_dl_find_object").map(|function| unsafe { std::mem::transmute_copy(&function) });
        ObjectFinder {
            executable: find_object(headers_of).unwrap_or_default(),
            executable_code: executable_code(),
            find,
        }
    }

    pub(crate) fn is_in_executable(&self, address: usize) -> bool {
        self.executable_code.contains(&address)
    }

    /// Shows `look` the object whose code holds `address`. It has no name and no thread-locals.
    ///
    /// # Safety
    /// That object must stay loaded meanwhile.
    pub(crate) unsafe fn with_object_at<R>(&self, address: usize, look: impl FnOnce(Object<'_>) -> R) -> Option<R> {
        // SAFETY: as the caller promises, and zero is a valid description.
        unsafe {
            let headers = if self.is_in_executable(address) { self.executable } else { self.library_at(address)? };
            let mut info: libc::dl_phdr_info = std::mem::zeroed();
            info.dlpi_name = c"".as_ptr();
            info.dlpi_addr = headers.base as u64;
            info.dlpi_phdr = headers.address as *const _;
            info.dlpi_phnum = headers.count;
            Some(look(Object(&info)))
        }
    }

    /// # Safety
    /// As for [`with_object_at`](Self::with_object_at).
    unsafe fn library_at(&self, address: usize) -> Option<Headers> {
        // SAFETY: as the caller promises. glibc fills in the description, and we read only the object's first page.
        unsafe {
            let mut found: FoundObject = std::mem::zeroed();
            if self.find?(address, &mut found) != 0 {
                return None;
            }
            let head = &*found.start;
            let end = head.e_phoff as usize + usize::from(head.e_phnum) * size_of::<libc::Elf64_Phdr>();
            if !head.e_ident.starts_with(b"\x7fELF") || end > super::memory::page_size() {
                return None;
            }
            let address = found.start as usize + head.e_phoff as usize;
            Some(Headers { base: *found.link_map, address, count: head.e_phnum })
        }
    }
}

/// Visits the loaded objects, the executable first, until `visit` gives an answer. Unlike the rest of `sys` it goes
/// through a hook, which keeps a goroutine from being stopped while it holds the loader's lock.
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

/// Visits every loaded object under the loader's lock, as [`find_object`] does.
pub(crate) fn for_each_object(mut visit: impl FnMut(Object<'_>)) {
    find_object(|object| {
        visit(object);
        None::<()>
    });
}

/// Whether an address is in the executable or in a library.
pub(crate) fn is_in_an_object(address: usize) -> bool {
    any_object(|object| object.contains(address))
}

/// Whether any loaded object passes a test, which runs under the loader's lock.
pub(crate) fn any_object(mut test: impl FnMut(Object<'_>) -> bool) -> bool {
    find_object(|object| if test(object) { Some(()) } else { None }).is_some()
}

/// The executable's own code.
pub(crate) fn executable_code() -> Range<usize> {
    find_object(|object| Some(object.code())).flatten().unwrap_or(0..0)
}

/// How many objects the process has loaded, and how many it has unloaded.
pub(crate) fn generation() -> (u64, u64) {
    find_object(|object| Some((object.0.dlpi_adds, object.0.dlpi_subs))).unwrap_or_default()
}
