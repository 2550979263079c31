//! Catching a scenario's panics, of which a search may meet thousands before it prints one.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_QUIET: Cell<bool> = const { Cell::new(false) };
    /// Where this thread's latest quiet panic happened.
    static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work` without printing this thread's panics. `work` must catch them.
pub(super) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match IS_QUIET.get() {
            true => PLACE.set(panic.location().map(ToString::to_string)),
            false => earlier(panic),
        }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let outcome = work();
    IS_QUIET.set(was_quiet);
    outcome
}

/// Gives a panic's message, with its place if it was quiet.
pub(super) fn caught<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        PLACE.take().map_or_else(|| message.to_owned(), |place| format!("at {place}: {message}"))
    })
}
