//! Builds the libraries that `softcm` loads into programs, for the binary to carry: the usual one, and
//! the one for `--verbs system`.
//!
//! `cargo install` installs only binaries, and rustc cannot give a cdylib's symbols versions. So
//! this runs a nested build of `preload` as a static library, and links that with the C compiler.

use anyhow::{Context, Result, ensure};
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const STRIP: &str = "-Wl,--strip-debug";

fn main() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("no OUT_DIR")?);
    let [library, system] = ["libsoftcm.so", "libsoftcm-system.so"].map(|name| out.join(name));
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.ends_with("clippy-driver")) {
        // Clippy makes no binary, and keeps this output apart from a build's.
        [&library, &system].into_iter().try_for_each(|path| fs::write(path, []))?;
    } else {
        let workspace = env::current_dir()?.parent().context("no workspace")?.to_owned();
        let is_release = env::var("PROFILE")? == "release";
        let archive = compile(&workspace, &out, is_release)?;
        let mut flags = vec!["-Wl,--version-script=crates/preload/exports.map".to_owned()];
        flags.extend(is_release.then(|| STRIP.to_owned()));
        link(&workspace, &archive, &library, &flags)?;
        link(&workspace, &archive, &system, &system_flags(&workspace)?)?;
        watch_sources(&workspace, &archive)?;
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(&fs::read(&library)?);
    hasher.write(&fs::read(&system)?);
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

/// Hides the archive's own verbs, and puts a wrapper in the place of each that is exported.
fn system_flags(workspace: &Path) -> Result<Vec<String>> {
    const EXPORTS: &str = "crates/preload/system/exports.map";
    let exports = fs::read_to_string(workspace.join(EXPORTS))?;
    let words = exports.split_whitespace().filter_map(|word| word.strip_suffix(';'));
    let names = words.filter(|word| word.starts_with("ibv_") && !word.contains('*'));
    let mut flags: Vec<_> =
        names.map(|name| format!("-Wl,--defsym={name}=system_{name}")).collect();
    flags.push(format!("-Wl,--version-script={EXPORTS}"));
    flags.extend(
        ["-O2", "-fPIC", "-fexceptions", "crates/preload/system/verbs.c", STRIP].map(String::from),
    );
    Ok(flags)
}

fn link(workspace: &Path, archive: &Path, library: &Path, flags: &[String]) -> Result<()> {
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
        .arg("-Wl,--no-whole-archive")
        .args(flags)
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
