//! Compiles the part of a thread's state that signal handlers and cancellation reach.

fn main() {
    println!("cargo::rerun-if-changed=c");
    cc::Build::new().file("c/guest.c").opt_level(2).flag("-fexceptions").compile("softcm_guest");
}
