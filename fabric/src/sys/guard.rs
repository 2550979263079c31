//! Touches registered memory that the program may have unmapped since.
//!
//! The kernel would have pinned it. Here a fault inside these few instructions is recovered from,
//! by a signal handler that calls [`recover`], and costs nothing until it happens.

#[cfg(target_arch = "x86_64")]
pub use native::recover;
#[cfg(target_arch = "x86_64")]
pub(crate) use native::{copy, touch};
#[cfg(not(target_arch = "x86_64"))]
pub use portable::recover;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) use portable::{copy, touch};

/// Whether a signal handler has to call [`recover`].
pub const NEEDS_HANDLER: bool = cfg!(target_arch = "x86_64");

#[cfg(target_arch = "x86_64")]
mod native {
    // Neither routine uses the stack, so the end can return for either.
    std::arch::global_asm!(
        ".globl softcm_guarded_copy, softcm_guarded_touch, softcm_guarded_end",
        ".hidden softcm_guarded_copy, softcm_guarded_touch, softcm_guarded_end",
        ".p2align 5",
        "softcm_guarded_copy:",
        "    mov eax, 1",
        "    cmp rdx, 16",
        "    ja 4f",
        "    cmp rdx, 8",
        "    jb 2f",
        "    mov rcx, [rsi]",
        "    mov rsi, [rsi + rdx - 8]",
        "    mov [rdi], rcx",
        "    mov [rdi + rdx - 8], rsi",
        "    ret",
        "2:  xor r8d, r8d",
        "    jmp 7f",
        "3:  mov cl, [rsi + r8]",
        "    mov [rdi + r8], cl",
        "    inc r8",
        "7:  cmp r8, rdx",
        "    jb 3b",
        "    ret",
        "4:  cmp rdx, 512",
        "    ja 6f",
        "    xor ecx, ecx",
        "    sub rdx, 16",
        "5:  movups xmm0, [rsi + rcx]",
        "    movups [rdi + rcx], xmm0",
        "    add rcx, 16",
        "    cmp rcx, rdx",
        "    jb 5b",
        "    movups xmm0, [rsi + rdx]",
        "    movups [rdi + rdx], xmm0",
        "    ret",
        "6:  mov rcx, rdx",
        "    rep movsb",
        "    ret",
        "softcm_guarded_touch:",
        "    lock or qword ptr [rdi], 0",
        "    mov eax, 1",
        "    ret",
        "softcm_guarded_end:",
        "    xor eax, eax",
        "    ret",
    );

    unsafe extern "C" {
        /// Gives false if either range is not all mapped.
        #[link_name = "softcm_guarded_copy"]
        pub(crate) fn copy(to: *mut u8, from: *const u8, length: usize) -> bool;
        /// Gives false if the word cannot be written.
        #[link_name = "softcm_guarded_touch"]
        pub(crate) fn touch(word: *mut u64) -> bool;
        fn softcm_guarded_end();
    }

    /// If the fault was in a guarded routine, makes that give false, and returns true.
    pub fn recover(context: &mut libc::ucontext_t) -> bool {
        let (start, end) = (copy as *const () as i64, softcm_guarded_end as *const () as i64);
        let next = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
        let is_ours = (start..end).contains(next);
        if is_ours {
            *next = end;
        }
        is_ours
    }
}

/// Other processors have the kernel check each copy.
#[cfg(not(target_arch = "x86_64"))]
mod portable {
    use crate::sys::memory::copy_through_kernel;

    pub(crate) unsafe fn copy(to: *mut u8, from: *const u8, length: usize) -> bool {
        // SAFETY: as the caller promises.
        length == 0 || unsafe { copy_through_kernel(to as u64, from as u64, length) }.is_ok()
    }

    pub(crate) unsafe fn touch(word: *mut u64) -> bool {
        // SAFETY: only the local array is written.
        unsafe { copy([0; 8].as_mut_ptr(), word.cast(), 8) }
    }

    pub fn recover(_context: &mut libc::ucontext_t) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_every_length_exactly() {
        let from: Vec<u8> = (0..1100).map(|index| (index % 251 + 1) as u8).collect();
        for length in 0..from.len() {
            let mut to = vec![0; length + 2];
            // SAFETY: both have room.
            assert!(unsafe { super::copy(to.as_mut_ptr().add(1), from.as_ptr(), length) });
            assert_eq!(to, [&[0], &from[..length], &[0]].concat());
        }
    }
}
