//! Builds the library that `softcm` loads into programs, for the binary to carry.
//!
//! `cargo install` installs only binaries, and rustc cannot give a cdylib's symbols versions. So
//! this runs a nested build of `preload` as a static library, and links that with the C compiler.

use anyhow::{Context, Result, ensure};
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("no OUT_DIR")?);
    let library = out.join("libsoftcm.so");
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.ends_with("clippy-driver")) {
        // Clippy makes no binary, and keeps this output apart from a build's.
        fs::write(&library, [])?;
    } else {
        let workspace = env::current_dir()?.parent().context("no workspace")?.to_owned();
        let is_release = env::var("PROFILE")? == "release";
        let archive = compile(&workspace, &out, is_release)?;
        link(&workspace, &archive, &library, is_release)?;
        watch_sources(&workspace, &archive)?;
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library)?);
    println!("cargo::rustc-env=SOFTCM_LIBRARY_HASH={:016x}", hasher.finish());
    Ok(())
}

fn compile(workspace: &Path, out: &Path, is_release: bool) -> Result<PathBuf> {
    let profile = if is_release { "preload" } else { "preload-dev" };
    let target = env::var("TARGET")?;
    // Beside OUT_DIR, whose name changes with the set of packages being built.
    let folder = out.ancestors().nth(2).unwrap_or(out).join("softcm-nested");
    let inherited = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let flags: Vec<_> =
        inherited.split_terminator('\x1f').chain(["--cfg=softcm_std_locks"]).collect();
    run(Command::new(env::var_os("CARGO").context("no CARGO")?)
        .current_dir(workspace)
        .args(["build", "--package", "softcm-preload", "--profile", profile, "--target", &target])
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // The outer build holds the lock on its own folders.
        .env("CARGO_TARGET_DIR", &folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(folder.join(target).join(profile).join("libsoftcm_preload.a"))
}

fn link(workspace: &Path, archive: &Path, library: &Path, is_release: bool) -> Result<()> {
    println!("cargo::rerun-if-env-changed=CC");
    let compiler = env::var("CC").or_else(|_| env::var("RUSTC_LINKER")).unwrap_or_default();
    let mut words = compiler.split_whitespace();
    run(Command::new(words.next().unwrap_or("cc"))
        .current_dir(workspace)
        .args(words)
        .args(["-shared", "-o"])
        .arg(library)
        .arg("-Wl,--whole-archive")
        .arg(archive)
        .args(["-Wl,--no-whole-archive", "-Wl,--version-script=crates/preload/exports.map"])
        .args(is_release.then_some("-Wl,--strip-debug"))
        .arg("@crates/preload/link-flags"))
}

fn watch_sources(workspace: &Path, archive: &Path) -> Result<()> {
    let rule = fs::read_to_string(archive.with_extension("d"))?.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|source| source.replace('\0', " "));
    let others = ["Cargo.toml", "Cargo.lock", "crates/preload", "crates/os/c"].map(String::from);
    // Generated files are newer than this script's start, and would make it run every time.
    for path in sources.chain(others).filter(|path| !path.contains("softcm-nested")) {
        println!("cargo::rerun-if-changed={}", workspace.join(path).display());
    }
    Ok(())
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_owned();
    let status = command.status().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
