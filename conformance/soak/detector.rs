//! Ends the stress test if its threads deadlock. `deadlocks` adds this to a copy of `preload`.

use softcm_sync::Mutex;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = start;

extern "C" fn start() {
    if !std::env::current_exe().is_ok_and(|program| program.ends_with("unplug")) {
        return;
    }
    if std::env::var_os("PLANT_DEADLOCK").is_some() {
        plant();
    }
    thread::spawn(watch);
}

fn watch() {
    loop {
        thread::sleep(Duration::from_millis(100));
        if let Some(cycle) = parking_lot::deadlock::check_deadlock().first() {
            eprintln!("deadlock of {} threads", cycle.len());
            cycle.iter().for_each(|thread| eprintln!("{:?}", thread.backtrace()));
            std::process::exit(1);
        }
    }
}

fn plant() {
    static LOCKS: [Mutex<()>; 2] = [Mutex::new(()), Mutex::new(())];
    static BOTH_HOLD_ONE: Barrier = Barrier::new(2);
    for first in 0..2 {
        thread::spawn(move || {
            let _held = LOCKS[first].lock();
            BOTH_HOLD_ONE.wait();
            drop(LOCKS[1 - first].lock());
        });
    }
}
