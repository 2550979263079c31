//! The process's timers. Only the process itself can see whether one is set.

/// The signals that timers will raise even if every thread sleeps, with signal 1 as the lowest bit.
pub fn signals_to_come() -> u64 {
    let list = std::fs::read_to_string("/proc/self/timers").unwrap_or_default();
    let posix = list.split("ID: ").collect::<Vec<_>>();
    // Each timer has an "ID: " and then a "ClockID: ".
    let posix = posix
        .get(1..)
        .unwrap_or_default()
        .chunks_exact(2)
        .filter_map(|it| signal_if_set(it[0], it[1]));
    let alarm = is_alarm_set().then_some(libc::SIGALRM as u32);
    posix.chain(alarm).fold(0, |signals, signal| signals | 1 << (signal - 1))
}

fn is_alarm_set() -> bool {
    // SAFETY: zero is valid for the structure, which the call only fills.
    let left = unsafe {
        let mut timer: libc::itimerval = std::mem::zeroed();
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL as libc::c_long, &raw mut timer);
        timer.it_value
    };
    (left.tv_sec, left.tv_usec) != (0, 0)
}

fn signal_if_set(description: &str, clock: &str) -> Option<u32> {
    let mut lines = description.lines();
    let id: libc::c_long = lines.next()?.parse().ok()?;
    let signal = lines.next()?.strip_prefix("signal: ")?.split('/').next()?.parse().ok()?;
    let notifies = !lines.next()?.starts_with("notify: none");
    // The clocks of CPU time have negative numbers, and stand still with the threads.
    let runs = !clock.starts_with('-');
    // SAFETY: zero is valid for the structure, which the call only fills.
    let left = unsafe {
        let mut timer: libc::itimerspec = std::mem::zeroed();
        libc::syscall(libc::SYS_timer_gettime, id, &raw mut timer);
        timer.it_value
    };
    let is_set = (left.tv_sec, left.tv_nsec) != (0, 0);
    (notifies && runs && is_set && (1..=64).contains(&signal)).then_some(signal)
}
