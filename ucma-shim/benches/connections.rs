//! The CPU time and memory that a simulated connection takes in the manager and its channels.
//!
//! Each size runs in a process of its own, so that none finds memory that another has freed.

use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{ConnParams, Event, PortSpace, QpState, QpType, Result};
use softcm_ucma_shim::{Channel, Handle, Ucma};

const SIZES: [u32; 3] = [1_000, 10_000, 100_000];
const SERVER: [u8; 4] = [10, 0, 0, 1];
/// One destination has only 28,232 ephemeral ports.
const PORTS: [u16; 4] = [7000, 7001, 7002, 7003];
const PATIENCE: Duration = Duration::from_secs(2);
const SIZE_VARIABLE: &str = "SOFTCM_BENCH_CONNECTIONS";

struct Pair {
    network: Simulator,
    client: Channel,
    server: Channel,
}

impl Pair {
    fn new() -> Result<Self> {
        let network = Simulator::new();
        let [server, client] = [SERVER, [10, 0, 0, 2]]
            .map(|address| Ucma::new(network.add_node(address).cm().clone()).open_channel(()));
        for port in PORTS {
            let listener = server.create_id(1, PortSpace::Tcp, QpType::RC)?;
            server.bind(listener, (SERVER, port))?;
            server.listen(listener, 0)?;
        }
        Ok(Self { network, client, server })
    }

    fn next(&self, channel: &Channel) -> Result<Event<Handle>> {
        self.network.settle();
        Ok(channel.get_event()?.event)
    }

    /// Makes the commands that librdmacm makes.
    fn connect(&self, number: u32) -> Result<[Handle; 2]> {
        let Self { client, server, .. } = self;
        let params = ConnParams { qp_num: number + 1, ..ConnParams::default() };
        let ready_qp = |channel: &Channel, id| {
            let states = [QpState::Init, QpState::Init, QpState::Rtr, QpState::Rts];
            channel.query(id)?;
            states.into_iter().try_for_each(|state| channel.qp_attr(id, state).map(drop))
        };

        let id = client.create_id(1, PortSpace::Tcp, QpType::RC)?;
        client.resolve_addr(id, None, (SERVER, PORTS[number as usize % PORTS.len()]), PATIENCE)?;
        assert_eq!(self.next(client)?, Event::AddrResolved);
        client.resolve_route(id, PATIENCE)?;
        assert_eq!(self.next(client)?, Event::RouteResolved);
        client.connect(id, &params)?;
        let Event::ConnectRequest { child, .. } = self.next(server)? else { panic!("no request") };
        ready_qp(server, child)?;
        server.accept(child, 2, &params)?;
        self.next(client)?;
        ready_qp(client, id)?;
        client.establish(id)?;
        assert_eq!(self.next(server)?, Event::Established);
        Ok([id, child])
    }

    fn disconnect(&self, [id, child]: [Handle; 2]) -> Result<()> {
        self.client.disconnect(id)?;
        self.next(&self.server)?;
        self.server.disconnect(child)?;
        assert_eq!(self.next(&self.client)?, Event::Disconnected { timed_out: false });
        Ok(())
    }

    fn destroy(&self, [id, child]: [Handle; 2]) -> Result<()> {
        self.client.destroy_id(id).and(self.server.destroy_id(child)).map(drop)
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn resident_bytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

fn measure(count: u32) -> Result<()> {
    let pair = Pair::new()?;
    let micros_each = |start: f64| (cpu_seconds() - start) * 1e6 / f64::from(count);

    let (before, start) = (resident_bytes(), cpu_seconds());
    let all = (0..count).map(|number| pair.connect(number)).collect::<Result<Vec<_>>>()?;
    let set_up = micros_each(start);
    let bytes_a_side = (resident_bytes() - before) / f64::from(2 * count);

    // All are in timewait at once before any is destroyed.
    let start = cpu_seconds();
    all.iter().try_for_each(|&ids| pair.disconnect(ids))?;
    all.iter().try_for_each(|&ids| pair.destroy(ids))?;
    println!("{count:>11} {set_up:>10.1} {:>12.1} {bytes_a_side:>13.0}", micros_each(start));
    Ok(())
}

fn main() -> Result<()> {
    if let Ok(count) = std::env::var(SIZE_VARIABLE) {
        return measure(count.parse().expect("a number of connections"));
    }
    println!("connections  set-up µs  teardown µs  bytes a side");
    for count in SIZES {
        let mut alone = Command::new(std::env::current_exe().unwrap());
        assert!(alone.env(SIZE_VARIABLE, count.to_string()).status().unwrap().success());
    }
    Ok(())
}
