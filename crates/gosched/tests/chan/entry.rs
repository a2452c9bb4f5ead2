//! `#[gosched::main]` and `#[gosched::test]`.

use std::process::{ExitCode, Termination};

use crate::support::limited;

const PROCS: usize = 3;

#[gosched::test(procs = PROCS)]
fn a_test_is_a_goroutine_with_the_procs_it_asks_for() {
    assert_eq!((gosched::id().is_some(), gosched::procs()), (true, PROCS));
}

#[gosched::test]
fn a_test_may_return_a_result() -> Result<(), std::num::ParseIntError> {
    assert_eq!("1".parse::<usize>()?, gosched::num_goroutines());
    Ok(())
}

#[gosched::test]
#[should_panic(expected = "from the body")]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_test_may_be_expected_to_panic() {
    panic!("from the body");
}

#[test]
fn main_reports_its_result_inside_the_goroutine() {
    /// It could not leave the goroutine.
    struct Report(std::rc::Rc<u8>);

    impl Termination for Report {
        fn report(self) -> ExitCode {
            ExitCode::from(*self.0 + u8::from(gosched::id().is_some()))
        }
    }

    #[gosched::main(procs = 2)]
    fn custom() -> impl Termination {
        Report((gosched::procs() as u8).into())
    }

    #[gosched::main]
    fn failing() -> Result<(), &'static str> {
        Err("expected")
    }

    assert_eq!(limited(|| (custom(), failing())), (ExitCode::from(3), ExitCode::FAILURE));
}
