//! Which files a backtrace's addresses lie in.

use softcm_lab::trace::Module;
use softcm_os::{maps, memory};
use std::ops::Range;

/// The files that hold code, and every range that does, which a JIT compiler's has no file.
pub(crate) fn modules() -> (Vec<Module>, Vec<Range<u64>>) {
    const ELF_TYPE_OFFSET: u64 = 16;
    let own_code = (modules as *const ()).addr() as u64;
    let (mut files, mut code) = (Vec::<Module>::new(), Vec::new());
    for area in maps::areas().unwrap_or_default() {
        let range = area.range.start as u64..area.range.end as u64;
        code.extend(area.is_executable.then(|| range.clone()));
        match files.last_mut() {
            Some(file) if file.path == area.path && area.offset > 0 => file.range.end = range.end,
            _ if area.path.starts_with('/') => {
                files.push(Module { path: area.path, bias: range.start, range, own: false });
            }
            _ => {}
        }
    }
    files.retain(|file| code.iter().any(|code| file.range.contains(&code.start)));
    for file in &mut files {
        let mut kind = [0; 2];
        let _ = memory::read_checked(file.bias + ELF_TYPE_OFFSET, &mut kind);
        // A program that is not position-independent lies where its file says.
        file.bias = if u16::from_ne_bytes(kind) == libc::ET_EXEC { 0 } else { file.bias };
        file.own = file.range.contains(&own_code);
    }
    (files, code)
}
