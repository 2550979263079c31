//! Any bytes are entries or an error that can be shown, and an entry means the same once printed.

#![no_main]

use softcm_report::known::KnownFile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = match KnownFile::parse(bytes) {
        Ok(file) => file,
        Err(error) => return assert!(!error.to_string().contains('\x1b'), "{error:?}"),
    };
    let printed: String = file.entries().map(|entry| format!("{entry}\n")).collect();
    for text in [printed, file.extended(&[]).0] {
        assert!(
            KnownFile::parse(text.as_bytes()).unwrap().entries().eq(file.entries()),
            "{text:?}"
        );
    }
});
