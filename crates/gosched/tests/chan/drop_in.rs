//! One program, built against each library.

mod theirs {
    use ::crossbeam_channel;
    include!("drop_in_program.rs");
}

mod ours {
    use gosched::chan as crossbeam_channel;
    include!("drop_in_program.rs");
}

#[test]
fn a_program_for_crossbeam_prints_the_same() {
    crate::everywhere(|| assert_eq!(ours::run(), theirs::run()));
}
