//! Compiles the entry points that Rust cannot express: variadic, cancellable or tail-calling.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=c");
    let mut sources = Vec::new();
    for entry in std::fs::read_dir("c")? {
        sources.push(entry?.path());
    }
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    cc::Build::new()
        .files(sources)
        // `dlopen` must be a tail call, in every profile.
        .opt_level(2)
        .flag("-fexceptions")
        .flag("-fno-delete-null-pointer-checks")
        .compile("softcm_entry_points");
    Ok(())
}
