//! Offers the tour to `host.c`.

mod tour;

/// A failure aborts.
#[unsafe(no_mangle)]
pub extern "C" fn tour() {
    gosched::run(tour::run);
}
