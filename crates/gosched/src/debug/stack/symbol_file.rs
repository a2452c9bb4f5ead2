//! Reading names and lines from one executable or library.

use std::fs::File;
use std::path::Path;

use backtrace::SymbolName;
use gimli::{Dwarf, EndianSlice, NativeEndian};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::symbols::Frame;
use super::tables::Bytes;

/// What is `'static` here lasts only as long as the mapping, and is never handed out.
pub(super) struct SymbolFile {
    /// The start, size and name of each function, in order.
    functions: Vec<(u64, u64, &'static [u8])>,
    debug_information: Option<addr2line::Context<Bytes<'static>>>,
    // Last, so that it is dropped last.
    _mapping: Mapping,
}

struct Mapping {
    start: usize,
    size: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is ours, and all that points into it has been dropped.
        let _ = unsafe { munmap(self.start as *mut _, self.size) };
    }
}

impl SymbolFile {
    /// `path` must lead to an object that is loaded.
    pub(super) fn open(path: &Path) -> Option<SymbolFile> {
        let file = File::open(path).ok()?;
        let size = file.metadata().ok()?.len() as usize;
        // SAFETY: the kernel chooses a free place.
        let start = unsafe { mmap(std::ptr::null_mut(), size, ProtFlags::READ, MapFlags::PRIVATE, &file, 0) }.ok()?;
        let mapping = Mapping { start: start as usize, size };
        // SAFETY: `mapping` outlives its users. The process runs this file's code, so it relies already on nobody
        // writing to it.
        let bytes: &'static [u8] = unsafe { std::slice::from_raw_parts(start.cast(), size) };
        let elf = ElfFile64::<object::NativeEndian>::parse(bytes).ok()?;
        let mut functions = Vec::new();
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        for symbol in symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0) {
            functions.push((symbol.address(), symbol.size(), symbol.name_bytes().ok()?));
        }
        functions.sort_unstable();
        let dwarf = Dwarf::load(|id| {
            // A compressed section counts as missing, which leaves names without lines.
            let section = elf.section_by_name(id.name()).and_then(|section| section.compressed_data().ok());
            let section = section.filter(|section| section.format == object::CompressionFormat::None);
            gimli::Result::Ok(EndianSlice::new(section.map_or(&[][..], |section| section.data), NativeEndian))
        });
        let debug_information = dwarf.and_then(addr2line::Context::from_dwarf).ok();
        Some(SymbolFile { functions, debug_information, _mapping: mapping })
    }

    /// `base` is what the loader has added to the file's addresses.
    pub(super) fn frames(&self, instruction: usize, base: usize) -> Vec<Frame> {
        let in_file = (instruction - base) as u64;
        let preceding = &self.functions[..self.functions.partition_point(|&(start, ..)| start <= in_file)];
        let symbol = preceding.last().filter(|(start, size, _)| in_file < start + size).map(|&(.., name)| name);
        let mut frames = Vec::new();
        if let Some(information) = &self.debug_information
            && let Ok(mut calls) = information.find_frames(in_file).skip_all_loads()
        {
            while let Ok(Some(call)) = calls.next() {
                let name = call.function.map(|function| function.name.slice()).or(symbol);
                let (file, line) = call.location.map_or((None, None), |place| (place.file, place.line));
                frames.push(Frame::new(instruction, name.map(SymbolName::new), file, line));
            }
        }
        if frames.is_empty() {
            frames.push(Frame::new(instruction, symbol.map(SymbolName::new), None, None));
        }
        frames
    }
}
