//! Founding case 4: a REJ arrives while the reply callback runs.
//!
//! Confirming fails, so the callback frees its state and asks for the id to be destroyed. The
//! REJECTED callback that is already waiting must then never run. A handler that keeps its id
//! instead is told of the rejection.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use softcm_cm_core::sim::{Fate, Simulator};
use softcm_cm_core::{ConnParams, Event, EventKind, Flow, PortSpace, QpType, Result};

const PATIENCE: Duration = Duration::from_secs(2);

/// Gives the events that the client's handler saw after it connected.
fn connect(after_failure: Flow) -> Result<Vec<EventKind>> {
    let network = Simulator::new();
    let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
    network.set_filter(|packet| {
        println!("  wire:   {packet}");
        Fate::Deliver
    });

    let params = |qp_num| ConnParams { qp_num, ..ConnParams::default() };
    let (request, reply) = (params(client.new_qp_num()), params(server.new_qp_num()));

    let accepted = Arc::new(Mutex::new(None));
    let listener = server.cm().create_id(PortSpace::Tcp, QpType::RC);
    let keep = accepted.clone();
    listener.set_handler(move |_, event| {
        if let Event::ConnectRequest { child, .. } = event {
            println!("  server: accept -> {:?}", child.accept(&reply));
            *keep.lock().unwrap() = Some(child);
        }
        Flow::Continue
    })?;
    listener.bind((server.address(), 7174))?;
    listener.listen()?;

    let (report, seen) = mpsc::channel();
    let meanwhile = network.clone();
    let id = client.cm().create_id(PortSpace::Tcp, QpType::RC);
    id.set_handler(move |id, event| {
        println!("  client: callback for {event}");
        let outcome = match event {
            Event::AddrResolved => id.resolve_route(PATIENCE),
            Event::RouteResolved => id.connect(&request),
            Event::ConnectResponse(_) => {
                report.send(event.kind()).unwrap();
                println!("  server: destroys its id while that callback runs");
                drop(accepted.lock().unwrap().take());
                meanwhile.settle();
                id.establish()
            }
            _ => {
                report.send(event.kind()).unwrap();
                Ok(())
            }
        };
        let Err(errno) = outcome else { return Flow::Continue };
        println!("  client: {errno}; the callback returns {after_failure:?}");
        after_failure
    })?;
    id.resolve_addr(None, (server.address(), 7174), PATIENCE)?;
    network.run();
    Ok(seen.try_iter().collect())
}

fn main() -> Result<()> {
    println!("The callback gives its id up:");
    assert_eq!(connect(Flow::Destroy)?, [EventKind::ConnectResponse]);
    println!("  No callback followed.\n\nThe callback keeps its id:");
    assert_eq!(connect(Flow::Continue)?, [EventKind::ConnectResponse, EventKind::Rejected]);
    println!("  The late REJ was delivered.");
    Ok(())
}

#[test]
fn it_runs_as_it_says() {
    main().unwrap();
}
