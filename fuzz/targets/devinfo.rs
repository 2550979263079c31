//! Any bytes, as the output of `ibv_devinfo`, make a valid card file or an error that can be shown.

#![no_main]

use softcm_card::{Base, import, parse_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match import(bytes, None, Base::Strict) {
    Ok(imported) => {
        assert!(!imported.file.contains('\x1b'));
        parse_file(imported.file.as_bytes()).unwrap();
    }
    Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
});
