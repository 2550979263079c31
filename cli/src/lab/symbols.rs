//! Puts function names and source lines to a backtrace, outside the program that it came from.

use std::collections::HashMap;
use std::fs::File;

use addr2line::Loader;
use object::read::ReadCache;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};
use softcm_lab::trace::Frame;

/// Keeps each file's debugging information once it has been read.
#[derive(Default)]
pub(super) struct Symbols {
    files: HashMap<String, Option<Loader>>,
}

fn is_in(frame: &Frame, library: &str) -> bool {
    frame.module.rsplit('/').next().is_some_and(|name| name.starts_with(library))
}

impl Symbols {
    /// Adds the frames that inlining hid. Drops the C library's start-up code, and what lies below
    /// the program's call into librdmacm.
    pub(super) fn name(&mut self, frames: &mut Vec<Frame>) {
        let last_inside = frames.iter().rposition(|frame| is_in(frame, "librdmacm.so"));
        frames.drain(..last_inside.unwrap_or(0));
        if frames.iter().rev().nth(1).is_some_and(|frame| is_in(frame, "libc.so")) {
            frames.pop();
        }
        while frames.last().is_some_and(|frame| is_in(frame, "libc.so")) {
            frames.pop();
        }
        *frames = frames.drain(..).flat_map(|frame| self.expand(frame)).collect();
    }

    fn expand(&mut self, frame: Frame) -> Vec<Frame> {
        let load = || Loader::new(&frame.module).ok();
        let file = self.files.entry(frame.module.clone()).or_insert_with(load);
        let mut frames = Vec::new();
        if let Some(mut found) = file.as_ref().and_then(|file| file.find_frames(frame.offset).ok())
        {
            while let Ok(Some(inner)) = found.next() {
                let function = inner.function.and_then(|name| Some(name.demangle().ok()?.into()));
                let source =
                    inner.location.and_then(|at| Some(format!("{}:{}", at.file?, at.line?)));
                frames.push(Frame { function, source, ..frame.clone() });
            }
        }
        if frames.is_empty() {
            frames.push(Frame { function: enclosing_symbol(&frame), ..frame });
        }
        frames
    }
}

/// The nearest symbol will not do: in a stripped file it is some other function.
fn enclosing_symbol(frame: &Frame) -> Option<String> {
    let bytes = ReadCache::new(File::open(&frame.module).ok()?);
    let file = ElfFile64::<Endianness, _>::parse(&bytes).ok()?;
    let mut symbols = file.symbols().chain(file.dynamic_symbols());
    let found =
        symbols.find(|symbol| frame.offset.wrapping_sub(symbol.address()) < symbol.size())?;
    Some(addr2line::demangle_auto(found.name().ok()?.into(), None).into())
}
