//! The C names of signals and error numbers.

use nix::errno::Errno;
use nix::sys::signal::Signal;

/// Such as `SIGSEGV`, or else `signal 40`.
pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |known| known.to_string())
}

/// Such as `EINVAL`, or else `errno 200`.
pub(crate) fn errno_name(errno: i32) -> String {
    match Errno::from_raw(errno) {
        Errno::UnknownErrno => format!("errno {errno}"),
        known => format!("{known:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_spell_an_error_as_rules_do() {
        let named = softcm_abi::Errno::NAMED.iter().map(|(_, errno)| *errno);
        for errno in named.chain([0, -1, 200].map(softcm_abi::Errno)) {
            assert_eq!(errno_name(errno.0), errno.name());
        }
    }

    #[test]
    fn a_signal_without_a_name_keeps_its_number() {
        assert_eq!([libc::SIGABRT, 40].map(signal_name), ["SIGABRT", "signal 40"]);
    }
}
