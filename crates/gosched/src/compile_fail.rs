//! Unsound programs that must not compile.
//!
//! A program can fail to compile for the wrong reason, so each has a twin that differs only in the blank, and must run.

macro_rules! rejected {
    () => {
        "#[allow(unused_imports)] use {gosched::{chan, go, scope, sync}, std::{cell::Cell, rc::Rc, sync::Arc}};\n"
    };
    ($($name:ident: $before:literal [$unsound:literal or $sound:literal] $after:literal;)*) => {$(
        #[doc = concat!("```compile_fail\n", rejected!(), $before, $unsound, $after, "\n```")]
        #[doc = concat!("```\n", rejected!(), $before, $sound, $after, "\n```")]
        mod $name {}
    )*};
}

rejected! {
    a_closure_that_is_not_send: "let value = " ["Rc" or "Arc"] "::new(1); go(move || drop(value));";
    a_result_that_is_not_send: "go(|| " ["Rc" or "Arc"] "::new(1));";
    a_closure_that_borrows: "let text = String::new(); go(" ["" or "move"] "|| text.len());";
    a_main_goroutine_that_is_not_send: "let value = " ["Rc" or "Arc"] "::new(1); gosched::run(move || drop(value));";
    a_main_result_that_is_not_send: "gosched::run(|| " ["Rc" or "Arc"] "::new(1));";
    a_scoped_closure_that_shares_a_cell:
        "let value = " ["Cell" or "Box"] "::new(1); scope(|s| _ = s.go(|| format!(\"{:?}\", &value)));";
    a_scoped_closure_that_borrows_from_inside_the_scope:
        "scope(|s| { let text = String::new(); s.go(" ["" or "move"] "|| text.len()); });";
    a_scoped_closure_that_borrows_from_a_sibling:
        "scope(|s| { s.go(move || { let text = String::new(); s.go(" ["" or "move"] "|| text.len()); }); });";
    two_scoped_closures_that_write_one_variable:
        "let (mut a, mut b) = (0, 0); scope(|s| { s.go(|| a += 1); s.go(|| " ["a" or "b"] " += 1); });";
    a_scoped_handle_that_escapes: "let _ = scope(|s| s.go(|| 1)" ["" or ".join()"] ");";
    a_scope_that_escapes: "let mut kept = None; scope(|s| kept = Some(" ["s" or "s.go(|| 1).id()"] "));";
    a_pin_that_changes_goroutine: "let pin = gosched::pin_thread()" ["" or "; drop(pin); let pin = ()"] "; go(move || drop(pin));";
    a_sender_of_what_is_not_send:
        "let (tx, _rx) = chan::unbounded(); go(move || _ = tx.send(" ["Rc" or "Arc"] "::new(1)));";
    a_receiver_of_what_is_not_send:
        "let (_tx, rx) = chan::unbounded::<" ["Rc" or "Arc"] "<u8>>(); go(move || drop(rx));";
    a_message_that_outlives_its_borrow:
        "let (tx, rx) = chan::unbounded(); { let text = String::new(); tx.send(" ["&text" or "text"] ").unwrap(); } drop(rx);";
    a_sender_whose_lifetime_is_shortened:
        "fn shorten<'a>(tx: chan::Sender<&'static str>) -> chan::Sender<&" ["'a" or "'static"] " str> { tx }";
    a_mutex_around_what_is_not_send:
        "let lock = Arc::new(sync::Mutex::new(" ["Rc" or "Arc"] "::new(1))); go(move || drop(lock));";
    a_rwlock_that_shares_a_cell:
        "let lock = Arc::new(sync::RwLock::new(" ["Cell" or "Box"] "::new(1))); go(move || drop(lock));";
    a_guard_that_changes_goroutine:
        "static LOCK: sync::Mutex<u8> = sync::Mutex::new(1); let held = " ["" or "*"] "LOCK.lock().unwrap(); go(move || drop(held));";
    a_pool_of_what_is_not_send:
        "let pool = Arc::new(sync::Pool::new(|| " ["Rc" or "Arc"] "::new(1))); go(move || drop(pool.get()));";
}
