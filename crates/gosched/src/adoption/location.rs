//! Making a [`Location`], which std offers no way to do.
//!
//! Spawn sites are `&'static Location`s in our API, and a thread's is known only from debug information. Nothing is
//! assumed about the order of the fields: each is found by its value in a real one.

use std::panic::Location;

type Bytes = [u8; size_of::<Location<'static>>()];

/// A location that lasts for ever. None if std's has come to hold more than a file, a line and a column.
pub(super) fn leak(file: &str, line: u32, column: u32) -> Option<&'static Location<'static>> {
    if size_of::<Bytes>() != size_of::<&str>() + 2 * size_of::<u32>() {
        return None;
    }
    let model = Location::caller();
    // SAFETY: its fields fill it, so it has no padding.
    let known: Bytes = unsafe { std::mem::transmute_copy(model) };
    // std keeps a zero after the name.
    let file = &format!("{file}\0").leak()[..file.len()];
    let mut bytes = known;
    let mut replaced = [false; size_of::<Bytes>()];
    let mut replace = |old: &[u8], new: &[u8]| {
        let is_field = |&at: &usize| !replaced[at] && known[at..].starts_with(old);
        let at = (0..known.len()).step_by(old.len()).find(is_field)?;
        bytes[at..at + new.len()].copy_from_slice(new);
        replaced[at..at + new.len()].fill(true);
        Some(())
    };
    replace(&model.file().as_ptr().addr().to_ne_bytes(), &file.as_ptr().expose_provenance().to_ne_bytes())?;
    replace(&model.file().len().to_ne_bytes(), &file.len().to_ne_bytes())?;
    replace(&model.line().to_ne_bytes(), &line.to_ne_bytes())?;
    replace(&model.column().to_ne_bytes(), &column.to_ne_bytes())?;
    // SAFETY: every byte belongs to one of the four fields, and each has a new value of its own type.
    Some(Box::leak(Box::new(unsafe { std::mem::transmute_copy::<Bytes, Location<'static>>(&bytes) })))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_location_has_what_it_was_given() {
        assert_eq!(super::leak("src/wörk.rs", 12, 345).unwrap().to_string(), "src/wörk.rs:12:345");
    }
}
