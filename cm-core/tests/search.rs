//! The search finds a bug that needs each kind of fault, and only with that kind.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softcm_cm_core::sim::{Failure, Fault, Node, Search, Simulator};
use softcm_cm_core::{ConnParams, Event, EventKind, Flow, IdRef, PortSpace, QpType};

const SECOND: Duration = Duration::from_secs(1);
const FAULTS: [Fault; 7] = [
    Fault::Lose,
    Fault::LoseEveryCopy,
    Fault::Duplicate,
    Fault::Delay,
    Fault::EarlyTimer,
    Fault::Unplug,
    Fault::Kill,
];

/// What the two sides' handlers were told, and when.
#[derive(Default)]
struct Seen {
    client: Vec<(EventKind, Duration)>,
    server: Vec<(EventKind, Duration)>,
}

/// What a program might take for granted.
type Belief = fn(&Seen) -> bool;

fn count(events: &[(EventKind, Duration)], kind: EventKind) -> usize {
    events.iter().filter(|(own, _)| *own == kind).count()
}

/// One connection. Each side disconnects a second after it is established, or when the other does.
fn connection(network: &Simulator) -> Arc<Mutex<Seen>> {
    let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
    let seen = Arc::new(Mutex::new(Seen::default()));
    let listener = server.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
    listener.bind((server.address(), 7174)).unwrap();
    listener.listen().unwrap();
    let id = client.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
    id.resolve_addr(None, (server.address(), 7174), SECOND).unwrap();
    handle(&listener, Side { network: network.clone(), node: server, seen: seen.clone() });
    handle(&id, Side { network: network.clone(), node: client, seen: seen.clone() });
    seen
}

#[derive(Clone)]
struct Side {
    network: Simulator,
    node: Node,
    seen: Arc<Mutex<Seen>>,
}

fn handle(id: &IdRef, side: Side) {
    let has_disconnected = Arc::new(Mutex::new(false));
    let handler = move |id: &IdRef, event: Event| {
        let mut seen = side.seen.lock().unwrap();
        let is_server = side.node.address().to_string() == "10.0.0.1";
        let own = if is_server { &mut seen.server } else { &mut seen.client };
        own.push((event.kind(), side.network.now()));
        let params = ConnParams { qp_num: side.node.new_qp_num(), ..ConnParams::default() };
        let disconnect_once = {
            let (id, done) = (id.clone(), has_disconnected.clone());
            move || {
                _ = (!std::mem::replace(&mut *done.lock().unwrap(), true)).then(|| id.disconnect())
            }
        };
        match event {
            Event::AddrResolved => id.resolve_route(SECOND).unwrap(),
            Event::RouteResolved => id.connect(&params).unwrap(),
            Event::ConnectRequest { child, .. } => {
                handle(&child, side.clone());
                child.detach().accept(&params).unwrap();
            }
            Event::ConnectResponse(_) => {
                id.establish().unwrap();
                side.node.after(SECOND, disconnect_once);
            }
            Event::Established => drop(side.node.after(SECOND, disconnect_once)),
            Event::Disconnected { .. } => disconnect_once(),
            _ => {}
        }
        Flow::Continue
    };
    id.set_handler(handler).unwrap();
}

fn only(fault: Fault) -> Search {
    FAULTS.into_iter().fold(Search::new(), Search::without).with(fault)
}

fn search(search: &Search, holds: Belief) -> Result<u64, Failure> {
    let scenario = |network: &Simulator| {
        let seen = connection(network);
        move || assert!(holds(&seen.lock().unwrap()), "the belief is wrong")
    };
    let failure = match search.run(scenario) {
        Ok(schedules) => return Ok(schedules),
        Err(failure) => failure,
    };
    let replayed = Search::new().replay(failure.schedule(), scenario).unwrap_err();
    assert_eq!((replayed.reason(), replayed.trace()), ("the belief is wrong", failure.trace()));
    Err(failure)
}

#[test]
fn each_kind_of_fault_refutes_a_belief() {
    use EventKind::*;
    let cases: [(Fault, Belief, &str); 7] = [
        (Fault::Lose, |seen| seen.server[0].1.is_zero(), "1:lose:REQ"),
        (Fault::LoseEveryCopy, |seen| count(&seen.client, Unreachable) == 0, "1:lose-every:REQ"),
        (Fault::Duplicate, |seen| count(&seen.server, ConnectRequest) == 1, "1:duplicate:REQ"),
        (Fault::Delay, |seen| count(&seen.server, Established) == 1, "3:delay:RTU"),
        (Fault::EarlyTimer, |seen| count(&seen.client, TimewaitExit) == 1, "5:timer"),
        (Fault::Unplug, |seen| count(&seen.client, DeviceRemoval) == 0, "unplug:10.0.0.2"),
        (Fault::Kill, |seen| count(&seen.server, Rejected) == 0, "1:kill:10.0.0.2"),
    ];
    for (fault, belief, word) in cases {
        assert_eq!(search(&Search::new().max_faults(0), belief).unwrap(), 1);
        let failure = search(&only(fault).max_faults(1), belief).unwrap_err();
        assert!(failure.schedule().contains(word), "{fault:?}: {failure}");
    }
}

#[test]
fn a_bug_that_needs_two_faults_is_not_found_with_one() {
    let belief = |seen: &Seen| seen.server[0].1 < SECOND * 5;
    assert_eq!(search(&only(Fault::Lose).max_faults(1), belief).unwrap(), 6);
    let failure = search(&only(Fault::Lose), belief).unwrap_err();
    assert_eq!(failure.schedule(), "1:lose:REQ 3:lose:REQ");
}

#[test]
fn a_true_belief_survives_every_schedule() {
    let belief = |seen: &Seen| count(&seen.client, EventKind::Disconnected) <= 1;
    assert!(search(&Search::new().with(Fault::Kill).max_faults(1), belief).unwrap() > 50);
}

#[test]
fn a_failure_tells_each_step_and_what_followed() {
    let belief = |seen: &Seen| count(&seen.client, EventKind::TimewaitExit) == 1;
    let story = search(&only(Fault::EarlyTimer), belief).unwrap_err().to_string();
    let expected = [
        "at cm-core/tests/search.rs:",
        ": the belief is wrong\n",
        "   1     0.000 s  REQ from 10.0.0.2 to 10.0.0.1 arrives\n",
        "   5     1.000 s  your timer fires on 10.0.0.1, AHEAD of what was next\n",
        "10.0.0.1 id 2: rdma_disconnect\n",
        r#"replay("5:timer", scenario)"#,
    ];
    expected.iter().for_each(|part| assert!(story.contains(part), "{part} is not in {story}"));
}

fn tick(node: Node) {
    node.clone().after(SECOND, move || tick(node));
}

#[test]
fn a_run_without_end_fails_unless_there_is_a_horizon() {
    let scenario = |network: &Simulator| {
        tick(network.add_node([10, 0, 0, 1]));
        || {}
    };
    let failure = Search::new().run(scenario).unwrap_err();
    assert!(failure.reason().contains("after 1000 steps"), "{failure}");
    assert!(failure.to_string().lines().count() < 70);
    // The device can be removed before each of the three timers, after the last, or never.
    assert_eq!(Search::new().horizon(SECOND * 3).run(scenario).unwrap(), 5);
}

#[test]
fn a_schedule_that_does_not_fit_is_no_pass() {
    let scenario = |network: &Simulator| {
        connection(network);
        || {}
    };
    Search::new().replay("1:lose:REQ", scenario).unwrap();
    for schedule in ["1:lose:REP", "99:lose:REQ", "nonsense", "2:lose:REP 1:lose:REQ"] {
        let failure = Search::new().replay(schedule, scenario).unwrap_err();
        assert!(failure.reason().contains("does not fit"), "{failure}");
    }
}

#[test]
#[should_panic(expected = "did not do the same")]
fn a_scenario_that_changes_is_refused() {
    let runs = AtomicU32::new(0);
    let _ = Search::new().run(|network| {
        (runs.fetch_add(1, Ordering::Relaxed) < 3).then(|| connection(network));
        || {}
    });
}

#[test]
fn nothing_of_a_run_outlives_it() {
    let runs = Mutex::new(Vec::new());
    let outcome = Search::new().max_faults(1).run(|network| {
        runs.lock().unwrap().push(Arc::downgrade(&connection(network)));
        || {}
    });
    assert!(outcome.is_ok());
    assert!(runs.lock().unwrap().iter().all(|seen| seen.strong_count() == 0));
}
