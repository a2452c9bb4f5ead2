//! The sizes to which small allocations are rounded, so that a freed block can serve the next request.
//!
//! There is one every 16 bytes up to 128, and then four to each doubling. mimalloc and jemalloc round in the same way,
//! so with them it wastes nothing but half of an 8-byte block.

use std::alloc::Layout;

const STEP: usize = 16;
const LARGEST: usize = 8 << 10;

/// About how much of each class one thread keeps.
const KEPT_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Class(u8);

const SIZES: [u16; Class::COUNT] = {
    let mut sizes = [STEP as u16; Class::COUNT];
    let mut index = 1;
    while index < Class::COUNT {
        let below = sizes[index - 1];
        sizes[index] = below + if index < 8 { STEP as u16 } else { (1 << below.ilog2()) / 4 };
        index += 1;
    }
    assert!(sizes[Class::COUNT - 1] as usize == LARGEST);
    sizes
};

/// The class of each size, in steps.
const CLASSES: [u8; LARGEST / STEP + 1] = {
    let mut classes = [0; LARGEST / STEP + 1];
    let mut steps = 1;
    while steps < classes.len() {
        let class = classes[steps - 1];
        classes[steps] = class + (steps * STEP > SIZES[class as usize] as usize) as u8;
        steps += 1;
    }
    classes
};

const LIMITS: [u8; Class::COUNT] = {
    let mut limits = [0; Class::COUNT];
    let mut index = 0;
    while index < Class::COUNT {
        limits[index] = match KEPT_BYTES / SIZES[index] as usize {
            ..4 => 4,
            128.. => 128,
            blocks => blocks as u8,
        };
        index += 1;
    }
    limits
};

impl Class {
    pub(super) const COUNT: usize = 32;

    pub(super) fn all() -> impl Iterator<Item = Class> {
        (0..Class::COUNT as u8).map(Class)
    }

    /// The class that serves a layout. None if the layout is too large or too strictly aligned to be kept.
    #[inline(always)]
    pub(super) fn of(layout: Layout) -> Option<Class> {
        if layout.size() <= LARGEST && layout.align() <= STEP {
            Some(Class(CLASSES[layout.size().div_ceil(STEP)]))
        } else {
            None
        }
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % Class::COUNT
    }

    /// What the wrapped allocator is asked for.
    #[inline(always)]
    pub(super) fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(SIZES[self.index()].into(), STEP) }
    }

    /// How many free blocks one thread may keep.
    #[inline(always)]
    pub(super) fn limit(self) -> u8 {
        LIMITS[self.index()]
    }
}
