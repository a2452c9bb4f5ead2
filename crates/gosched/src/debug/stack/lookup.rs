//! Finding the functions at an address in what is loaded, whatever has since become of the files.
//!
//! `backtrace` does most of the work, since it also finds separate debug files. But it lists the libraries only once,
//! and opens files by their paths. For one that has been replaced it would give no names, or those of the new file.

use std::ffi::CStr;
use std::sync::OnceLock;

use backtrace::SymbolName;

use super::objects::{LoadedObject, RUNNING_EXECUTABLE};
use super::symbol_file::SymbolFile;
use super::symbols::{Frame, look_up_by_path};

/// What is loaded now, and the files that we have had to read ourselves.
pub(super) struct Lookup(Vec<(LoadedObject, Option<SymbolFile>)>);

impl Lookup {
    pub(super) fn new() -> Lookup {
        Lookup(LoadedObject::all().into_iter().map(|object| (object, None)).collect())
    }

    /// The frames at the instruction before `address`, innermost first.
    pub(super) fn frames(&mut self, address: usize) -> Vec<Frame> {
        static KNOWN_TO_BACKTRACE: OnceLock<Vec<LoadedObject>> = OnceLock::new();
        let known = KNOWN_TO_BACKTRACE.get_or_init(|| {
            // The first look-up makes `backtrace` list the libraries.
            look_up_by_path(0);
            LoadedObject::all()
        });
        let instruction = address.wrapping_sub(1);
        let Some((object, file)) = self.0.iter_mut().find(|(object, _)| object.code.contains(&instruction)) else {
            return Vec::new();
        };
        if file.is_none() {
            let is_replaced = object.is_replaced();
            if is_replaced && !object.is_executable {
                return Vec::from_iter(exported_function(instruction));
            }
            if !is_replaced && known.contains(object) {
                return look_up_by_path(address);
            }
            *file = SymbolFile::open(if is_replaced { RUNNING_EXECUTABLE.as_ref() } else { &object.path });
        }
        file.as_ref().map_or_else(Vec::new, |file| file.frames(instruction, object.base))
    }
}

/// The exported function that holds an instruction. Such names are in memory, so no file is needed.
fn exported_function(instruction: usize) -> Option<Frame> {
    // SAFETY: zeros are a valid result, and its name is a terminated string in a library whose code was running.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(instruction as *const _, &mut found) == 0 || found.dli_sname.is_null() {
            return None;
        }
        Some(Frame::new(instruction, Some(SymbolName::new(CStr::from_ptr(found.dli_sname).to_bytes())), None, None))
    }
}
