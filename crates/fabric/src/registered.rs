//! Safe access to the program's registered memory. Each [`Span`] proves that it is that.

use rustix::io::Result as SystemResult;
use softcm_abi::Span;
use softcm_os::{guard, memory};
use softcm_verbs::{AtomicOp, Fault, Part};

/// Faults the pages in, which fails just where pinning them would.
pub fn pin(span: Span, writable: bool) -> SystemResult<()> {
    // SAFETY: the program is registering the span.
    unsafe { memory::pin(span.address(), span.length(), writable) }
}

/// Copies to the start of a span.
#[inline(always)]
pub fn write(to: Span, bytes: &[u8]) -> Result<(), Fault> {
    let to = to.part(0, bytes.len() as u64).ok_or(Fault)?;
    // SAFETY: the program has registered the span.
    unsafe { memory::write_registered(to.address(), bytes) }.or(Err(Fault))
}

/// Returns the old value of the aligned word.
pub fn atomic(word: Span, op: AtomicOp) -> Result<u64, Fault> {
    let is_word = |word: &Span| word.length() == 8 && word.address().is_multiple_of(8);
    let word = Some(word).filter(is_word).ok_or(Fault)?.address() as *mut u64;
    // SAFETY: the program has registered the word, and it is aligned.
    let old = unsafe {
        match op {
            AtomicOp::Add(amount) => guard::fetch_add(word, amount),
            AtomicOp::Store(value) => guard::swap(word, value),
            AtomicOp::CompareSwap { compare, swap } => guard::compare_swap(word, compare, swap),
        }
    };
    old.ok_or(Fault)
}

/// Extends a CRC over a span.
pub fn checksum(span: Span, so_far: u32) -> Result<u32, Fault> {
    const PIECE: usize = 512;
    let (mut crc, mut bytes) = (crc32fast::Hasher::new_with_initial(so_far), [0; PIECE]);
    for offset in (0..span.length()).step_by(PIECE) {
        let piece = span.part(offset, (span.length() - offset).min(PIECE as u64)).ok_or(Fault)?;
        gather(&[Part::Memory(piece)], &mut bytes)?;
        crc.update(&bytes[..piece.length() as usize]);
    }
    Ok(crc.finalize())
}

/// Copies a packet's payload to the start of `into`.
#[inline]
pub fn gather(parts: &[Part<'_>], into: &mut [u8]) -> Result<(), Fault> {
    let into = into.get_mut(..parts.iter().map(Part::length).sum()).ok_or(Fault)?;
    // SAFETY: the slice has just this room.
    unsafe { gather_at(parts, into.as_mut_ptr()) }
}

/// # Safety
///
/// `next` has room for all the parts.
#[inline(always)]
pub(crate) unsafe fn gather_at(parts: &[Part<'_>], mut next: *mut u8) -> Result<(), Fault> {
    // SAFETY: as the caller promises, and the program has registered each span.
    unsafe {
        for part in parts {
            match part {
                Part::Bytes([]) => {}
                Part::Bytes(bytes) => next.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Part::Memory(span) => {
                    memory::read_registered(next, span.address(), part.length()).or(Err(Fault))?
                }
            }
            next = next.add(part.length());
        }
    }
    Ok(())
}
