//! Touches registered memory that the program may have unmapped since.
//!
//! The kernel would have pinned it. Here a fault inside these few instructions is recovered from,
//! by a signal handler that calls [`recover`], and costs nothing until it happens.

#[cfg(target_arch = "x86_64")]
pub use native::recover;
#[cfg(target_arch = "x86_64")]
pub use native::{compare_swap, copy, fetch_add, swap};
#[cfg(not(target_arch = "x86_64"))]
pub use portable::recover;
#[cfg(not(target_arch = "x86_64"))]
pub use portable::{compare_swap, copy, fetch_add, swap};

#[cfg(target_arch = "x86_64")]
mod native {
    use crate::guest::allow_faults;

    // No routine uses the stack, so the one at the end can return for any of them.
    //
    // The copy goes upwards. It takes 1, 2, 4 and 8 bytes until the program's side, whose address
    // it follows in rcx, is aligned to 16; then whole words; then 8, 4, 2 and 1 bytes for the rest.
    std::arch::global_asm!(
        ".macro softcm_move register, size",
        "    mov \\register, [rsi]",
        "    mov [rdi], \\register",
        "    add rsi, \\size",
        "    add rdi, \\size",
        ".endm",
        ".macro softcm_align register, size",
        "    test cl, \\size",
        "    jz 8f",
        "    cmp rdx, \\size",
        "    jb 5f",
        "    softcm_move \\register, \\size",
        "    add rcx, \\size",
        "    sub rdx, \\size",
        "8:",
        ".endm",
        ".macro softcm_finish register, size",
        "    test dl, \\size",
        "    jz 8f",
        "    softcm_move \\register, \\size",
        "8:",
        ".endm",
        ".macro softcm_routine name",
        ".globl \\name",
        ".hidden \\name",
        "\\name:",
        ".endm",
        ".p2align 5",
        "softcm_routine softcm_guarded_copy",
        "    test cl, 7",
        "    jz 2f",
        "    softcm_align al, 1",
        "    softcm_align ax, 2",
        "    softcm_align eax, 4",
        "2:  cmp rdx, 16",
        "    jb 5f",
        "    softcm_align rax, 8",
        "    cmp rdx, 512",
        "    jb 4f",
        "    mov rcx, rdx",
        "    shr rcx, 3",
        "    rep movsq",
        "    jmp 6f",
        "3:  movups xmm0, [rsi]",
        "    movups [rdi], xmm0",
        "    add rsi, 16",
        "    add rdi, 16",
        "    sub rdx, 16",
        "4:  cmp rdx, 16",
        "    jae 3b",
        "5:  softcm_finish rax, 8",
        "6:  test dl, 7",
        "    jz 7f",
        "    softcm_finish eax, 4",
        "    softcm_finish ax, 2",
        "    softcm_finish al, 1",
        "7:  mov eax, 1",
        "    ret",
        "softcm_routine softcm_guarded_add",
        "    lock xadd [rdi], rsi",
        "    mov [rdx], rsi",
        "    jmp 7b",
        "softcm_routine softcm_guarded_swap",
        "    xchg [rdi], rsi",
        "    mov [rdx], rsi",
        "    jmp 7b",
        "softcm_routine softcm_guarded_compare_swap",
        "    mov rax, rcx",
        "    lock cmpxchg [rdi], rsi",
        "    mov [rdx], rax",
        "    jmp 7b",
        "softcm_routine softcm_guarded_end",
        "    xor eax, eax",
        "    ret",
    );

    // Each gives false if it met a fault.
    unsafe extern "C" {
        fn softcm_guarded_copy(to: *mut u8, from: *const u8, length: usize, anchor: u64) -> bool;
        fn softcm_guarded_add(word: *mut u64, amount: u64, old: &mut u64) -> bool;
        fn softcm_guarded_swap(word: *mut u64, new: u64, old: &mut u64) -> bool;
        fn softcm_guarded_compare_swap(
            word: *mut u64,
            new: u64,
            old: &mut u64,
            expected: u64,
        ) -> bool;
        fn softcm_guarded_end();
    }

    /// Gives false if either range is not all mapped. `anchor` is `to` or `from`, whichever is the
    /// program's: there, each aligned 2, 4 or 8 bytes take one access, and no byte takes two.
    ///
    /// # Safety
    ///
    /// Both ranges are registered memory or ours.
    #[inline(always)]
    pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize, anchor: u64) -> bool {
        allow_faults();
        // SAFETY: as the caller promises.
        unsafe { softcm_guarded_copy(to, from, length, anchor) }
    }

    fn old_value(routine: impl FnOnce(&mut u64) -> bool) -> Option<u64> {
        let mut old = 0;
        allow_faults();
        routine(&mut old).then_some(old)
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn fetch_add(word: *mut u64, amount: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        old_value(|old| unsafe { softcm_guarded_add(word, amount, old) })
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn swap(word: *mut u64, new: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        old_value(|old| unsafe { softcm_guarded_swap(word, new, old) })
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn compare_swap(word: *mut u64, expected: u64, new: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        old_value(|old| unsafe { softcm_guarded_compare_swap(word, new, old, expected) })
    }

    /// If the fault was in a guarded routine, makes that give false, and returns true.
    ///
    /// # Safety
    ///
    /// The context is that of a fault which is being handled.
    pub unsafe fn recover(context: &mut libc::ucontext_t) -> bool {
        let start = softcm_guarded_copy as *const () as i64;
        let end = softcm_guarded_end as *const () as i64;
        let next = &mut context.uc_mcontext.gregs[libc::REG_RIP as usize];
        let is_ours = (start..end).contains(next);
        if is_ours {
            *next = end;
        }
        is_ours
    }
}

/// Other processors have the kernel make each copy. No system call does a 64-bit atomic, so there
/// the kernel only checks the word first.
#[cfg(not(target_arch = "x86_64"))]
mod portable {
    use crate::memory::{copy_through_kernel, pin};

    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    /// # Safety
    ///
    /// Both ranges are registered memory or ours.
    pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize, _anchor: u64) -> bool {
        // SAFETY: as the caller promises.
        length == 0 || unsafe { copy_through_kernel(to as u64, from as u64, length) }.is_ok()
    }

    unsafe fn checked<'a>(word: *mut u64) -> Option<&'a AtomicU64> {
        // SAFETY: as the caller promises.
        unsafe { pin(word as u64, 8, true) }.ok()?;
        // SAFETY: as the caller promises, and the word was writable a moment ago.
        Some(unsafe { AtomicU64::from_ptr(word) })
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn fetch_add(word: *mut u64, amount: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        Some(unsafe { checked(word) }?.fetch_add(amount, SeqCst))
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn swap(word: *mut u64, new: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        Some(unsafe { checked(word) }?.swap(new, SeqCst))
    }

    /// # Safety
    ///
    /// The program has registered the aligned word for writing.
    pub unsafe fn compare_swap(word: *mut u64, expected: u64, new: u64) -> Option<u64> {
        // SAFETY: as the caller promises.
        let outcome = unsafe { checked(word) }?.compare_exchange(expected, new, SeqCst, SeqCst);
        Some(outcome.unwrap_or_else(|old| old))
    }

    /// # Safety
    ///
    /// The context is that of a fault which is being handled.
    pub unsafe fn recover(_context: &mut libc::ucontext_t) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn copies_every_length_exactly_at_every_alignment() {
        let from: Vec<u8> = (0..1100).map(|index| (index % 251 + 1) as u8).collect();
        for (length, anchor) in
            (0..from.len()).flat_map(|length| (0..16).map(move |at| (length, at)))
        {
            let mut to = vec![0; length + 2];
            // SAFETY: both have room.
            assert!(unsafe { super::copy(to.as_mut_ptr().add(1), from.as_ptr(), length, anchor) });
            assert_eq!(to, [&[0], &from[..length], &[0]].concat());
        }
    }

    #[test]
    fn atomics_give_the_old_value() {
        let mut word = 5;
        // SAFETY: the word is ours.
        let olds = unsafe {
            [
                super::fetch_add(&mut word, 2),
                super::compare_swap(&mut word, 5, 0),
                super::compare_swap(&mut word, 7, 9),
                super::swap(&mut word, 1),
            ]
        };
        assert_eq!((olds, word), ([5, 7, 7, 9].map(Some), 1));
    }
}
