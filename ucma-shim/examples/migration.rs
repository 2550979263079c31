//! Founding case 2: a server wants only requests on its listening channel.
//!
//! It moves each new id to a worker's channel, here with an event already queued. The example also
//! shows that read limits arrive swapped, and that private data belongs to the event.

use std::time::Duration;

use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{ConnParams, Errno, Event, PortSpace, QpType, ReadLimits, Result};
use softcm_ucma_shim::{Channel, Handle, Ucma};

const PATIENCE: Duration = Duration::from_secs(2);

fn next(network: &Simulator, name: &str, channel: &Channel) -> Result<Event<Handle>> {
    network.settle();
    let event = channel.get_event()?.event;
    println!("{name:>9}: {event}");
    Ok(event)
}

fn main() -> Result<()> {
    let network = Simulator::new();
    let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
    let process = Ucma::new(server.cm().clone());
    let (listening, worker) = (process.open_channel(()), process.open_channel(()));
    let listener = listening.create_id(1, PortSpace::Tcp, QpType::RC)?;
    listening.bind(listener, (server.address(), 7174))?;
    listening.listen(listener, 8)?;

    let dialling = Ucma::new(client.cm().clone()).open_channel(());
    let id = dialling.create_id(1, PortSpace::Tcp, QpType::RC)?;
    dialling.resolve_addr(id, None, (server.address(), 7174), PATIENCE)?;
    next(&network, "client", &dialling)?;
    dialling.resolve_route(id, PATIENCE)?;
    next(&network, "client", &dialling)?;
    let limits = ReadLimits { responder_resources: 4, initiator_depth: 8 };
    let greeting = String::from("hello");
    let (qp_num, private_data) = (client.new_qp_num(), greeting.as_bytes());
    let params = ConnParams { qp_num, limits, private_data, ..Default::default() };
    dialling.connect(id, &params)?;
    drop(greeting);
    println!("   client: connects with {limits:?}, then frees its private data");

    let Event::ConnectRequest { child, offer } = next(&network, "listening", &listening)? else {
        panic!("a listener's first event is a request");
    };
    let text = offer.private_data.split(|&byte| byte == 0).next().unwrap_or_default();
    println!("           {:?}, already swapped", offer.our_limits);
    println!("           \"{}\" in {} bytes", text.escape_ascii(), offer.private_data.len());
    assert_eq!((offer.our_limits, text), (limits.swapped(), &b"hello"[..]));
    let (qp_num, limits) = (server.new_qp_num(), offer.our_limits);
    listening.accept(child, 2, &ConnParams { qp_num, limits, ..Default::default() })?;

    next(&network, "client", &dialling)?;
    dialling.establish(id)?;
    network.settle();
    println!("listening: holds {} event of the new id, and migrates the id", listening.queued());
    worker.migrate_id(child, &listening)?;
    dialling.disconnect(id)?;

    assert_eq!(next(&network, "worker", &worker)?, Event::Established);
    assert_eq!(next(&network, "worker", &worker)?, Event::Disconnected { timed_out: false });
    assert_eq!(listening.get_event(), Err(Errno::EAGAIN));
    println!("listening: no event");
    [listening, worker, dialling].iter().for_each(Channel::close);
    Ok(())
}

#[test]
fn it_runs_as_it_says() {
    main().unwrap();
}
