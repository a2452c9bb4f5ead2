//! Sets `cfg(goroutines)` where the full back end can be built. Elsewhere the crate has only the thread back end.
//! Also sets `cfg(debug_build)` where the program is likely to be unoptimised, and `cfg(sanitized)` under a sanitizer.

use std::env::{var, var_os};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(goroutines, debug_build, sanitized)");
    if var_os("CARGO_CFG_SANITIZE").is_some() {
        println!("cargo::rustc-cfg=sanitized");
    }
    // `PROFILE` is the whole program's, even where its manifest has dependencies optimised.
    if var("PROFILE").as_deref() == Ok("debug") || var("OPT_LEVEL").as_deref() == Ok("0") {
        println!("cargo::rustc-cfg=debug_build");
    }
    let target = |key: &str| var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("POINTER_WIDTH") != "64" {
        return println!("cargo::error=gosched needs a 64-bit target");
    }
    let obstacle = if target("OS") != "linux" {
        "the system is not Linux"
    } else if !matches!(&*target("ARCH"), "x86_64" | "aarch64") || target("ENDIAN") != "little" {
        "the processor is neither x86-64 nor little-endian aarch64"
    } else if target("ENV") != "gnu" {
        "the C library is not glibc"
    } else if target("FEATURE").split(',').any(|feature| feature == "crt-static") {
        "the program is linked statically"
    } else if var("CARGO_CFG_SANITIZE").is_ok_and(|list| list.split(',').any(|sanitizer| sanitizer == "thread")) {
        // It defines the same libc functions as our hooks, and calls them before instrumented code can run.
        "the program is built for ThreadSanitizer"
    } else {
        return println!("cargo::rustc-cfg=goroutines");
    };
    println!("cargo::rustc-env=GOSCHED_OBSTACLE={obstacle}");
}
