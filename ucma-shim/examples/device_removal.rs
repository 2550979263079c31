//! Founding case 5: a device is removed under a program that never reads its events.
//!
//! The id is destroyed at once. The handle stays until the program destroys it.

use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{Errno, Event, PortSpace, QpType, Result};
use softcm_ucma_shim::Ucma;

fn main() -> Result<()> {
    let node = Simulator::new().add_node([10, 0, 0, 1]);
    let process = Ucma::new(node.cm().clone());
    let census = || {
        let counts = (node.cm().snapshot().len(), process.snapshot().len());
        println!("  ids: {}, handles: {}", counts.0, counts.1);
        counts
    };

    let channel = process.open_channel(());
    let listener = channel.create_id(1, PortSpace::Tcp, QpType::RC)?;
    channel.bind(listener, (node.address(), 7174))?;
    channel.listen(listener, 8)?;
    println!("The program listens, and stops reading its channel.");
    assert_eq!(census(), (1, 1));

    node.unplug();
    println!("Removal has returned without the program's help.");
    assert_eq!(census(), (0, 1));

    println!("The program wakes up.");
    let outcome = channel.query(listener).map(drop);
    println!("  query: {outcome:?}");
    assert_eq!(outcome, Err(Errno::ENXIO));
    let event = channel.get_event()?.event;
    println!("  event: {event}");
    assert_eq!(event, Event::DeviceRemoval);
    println!("  destroy: Ok, with {} event to acknowledge", channel.destroy_id(listener)?);
    assert_eq!(census(), (0, 0));
    channel.close();
    Ok(())
}

#[test]
fn it_runs_as_it_says() {
    main().unwrap();
}
