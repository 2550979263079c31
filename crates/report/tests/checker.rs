//! The checker's patience, in virtual time. Real programs meet it in the `softcm` package's tests.

use softcm_abi::EventKind;
use softcm_lab::names::Call;
use softcm_lab::trace::{
    Bug, Ending, Entry, Finding, Layer, Object, ObjectKind, Queue, Record, Way,
};
use softcm_report::check::{Checker, Standstill, Thread, Wait};
use softcm_wire::cm::{CommId, Dreq, Mad};

const PID: u32 = 100;
const MAIN: u32 = 100;
const OTHER: u32 = 101;
const FD: i32 = 3;
const CHANNEL: Object = Object { kind: ObjectKind::EventChannel, number: 1 };
const ID: Object = Object { kind: ObjectKind::Id, number: 1 };
const LISTENER: Object = Object { kind: ObjectKind::Id, number: 2 };
const PD: Object = Object { kind: ObjectKind::Pd, number: 1 };
const QP: Object = Object { kind: ObjectKind::Qp, number: 17 };

/// A process with one id on one channel.
#[derive(Default)]
struct Run {
    checker: Checker,
    standstill: Standstill,
    now: u64,
    found: Vec<Finding>,
}

impl Run {
    fn new() -> Self {
        let mut run = Self::default();
        run.main(Entry::Process { command: vec!["./server".into()], host: None });
        run.main(Entry::Created {
            object: CHANNEL,
            uses: vec![],
            device: None,
            fd: Some(FD),
            listener: None,
        });
        run.make(ID, &[CHANNEL]);
        run.main(Entry::Linked { id: ID, local: 7, remote: 8 });
        run
    }

    fn feed(&mut self, tid: u32, entry: Entry) {
        let record = Record { time: self.now, pid: PID, namespace: 0, tid, entry, stack: vec![] };
        self.found.extend(self.checker.feed(&record));
    }

    fn main(&mut self, entry: Entry) {
        self.feed(MAIN, entry);
    }

    fn make(&mut self, object: Object, uses: &[Object]) {
        let device = (object.kind != ObjectKind::Id).then(|| "softcm0".to_owned());
        self.main(Entry::Created { object, uses: uses.to_vec(), device, fd: None, listener: None });
    }

    fn listen(&mut self) {
        self.make(LISTENER, &[CHANNEL]);
        self.main(Entry::Command { call: Call::Listen, object: LISTENER });
    }

    fn fetch(&mut self, state: &str, event: EventKind) {
        self.main(Entry::State { object: ID, layer: Layer::Cm, state: state.into() });
        self.main(Entry::Event { id: ID, event, status: 0, listener: None });
    }

    fn take(&mut self, state: &str, event: EventKind) {
        self.fetch(state, event);
        self.main(Entry::Acked { object: ID, queue: Queue::Cm, count: 1 });
    }

    fn receive_dreq(&mut self) {
        let dreq = Dreq { local_id: CommId(8), remote_id: CommId(7), ..Dreq::default() };
        let bytes = Mad::new(1, dreq).to_bytes().to_vec();
        self.main(Entry::Message { way: Way::Received, kind: "DREQ".into(), bytes });
    }

    fn look(&mut self, waits: &[Wait]) -> Option<Finding> {
        self.now += 100_000;
        let thread = |(wait, tid): (&Wait, u32)| Thread { tid, wait: wait.clone(), switches: 0 };
        self.checker.look(PID, waits.iter().zip(MAIN..).map(thread).collect(), self.now)
    }

    /// The hang found within `seconds`, and after how many tenths.
    fn watch(&mut self, seconds: u64, waits: &[Wait]) -> Option<(Bug, u64)> {
        (1..=10 * seconds).find_map(|tenths| Some((self.look(waits)?.bug, tenths)))
    }

    fn ending(&mut self, waits: &[Wait], shell: Wait) -> Option<Ending> {
        (0..100).find_map(|_| {
            assert_eq!(self.look(waits), None);
            let shell = vec![Thread { tid: 1, wait: shell.clone(), switches: 0 }];
            self.standstill.judge(&self.checker, shell, Vec::new(), self.now)
        })
    }

    fn bugs(&self) -> Vec<Bug> {
        self.found.iter().map(|finding| finding.bug).collect()
    }
}

fn on_channel() -> Wait {
    Wait::Input(vec![FD])
}

fn destroying_unacked() -> Run {
    let mut run = Run::new();
    run.fetch("IDLE", EventKind::Rejected);
    run.main(Entry::Waiting { call: Call::DestroyId, object: ID });
    run.main(Entry::Destroyed { object: ID });
    run
}

#[test]
fn a_hang_is_reported_sooner_when_no_thread_could_end_it() {
    let certain = destroying_unacked().watch(60, &[Wait::Sibling]);
    assert_eq!(certain, Some((Bug::UnackedCmEvent, 5)));
    let likely = destroying_unacked().watch(60, &[Wait::Sibling, Wait::Nothing]);
    assert_eq!(likely, Some((Bug::UnackedCmEvent, 40)));
}

#[test]
fn another_thread_may_acknowledge_later() {
    let mut run = destroying_unacked();
    assert_eq!(run.watch(3, &[Wait::Sibling, Wait::Nothing]), None);
    run.feed(OTHER, Entry::Acked { object: ID, queue: Queue::Cm, count: 1 });
    assert_eq!(run.watch(60, &[Wait::Sibling, Wait::Nothing]), None);
}

#[test]
fn time_at_a_breakpoint_does_not_count() {
    let mut run = destroying_unacked();
    assert_eq!(run.watch(600, &[Wait::Continue, Wait::Continue]), None);
    assert_eq!(run.watch(60, &[Wait::Sibling, Wait::Nothing]), Some((Bug::UnackedCmEvent, 40)));
}

#[test]
fn an_asynchronous_event_needs_its_acknowledgement_too() {
    let mut run = Run::new();
    run.make(QP, &[]);
    run.main(Entry::Fetched { object: QP, queue: Queue::Async, count: 1 });
    run.main(Entry::Waiting { call: Call::DestroyQp, object: QP });
    assert_eq!(run.watch(1, &[Wait::Sibling]), Some((Bug::UnackedAsyncEvent, 5)));
}

#[test]
fn an_event_cannot_come_only_once_its_id_is_finished() {
    for (state, event, silent) in [
        ("", EventKind::AddrError, true),
        ("IDLE", EventKind::Unreachable, true),
        ("TIMEWAIT", EventKind::Rejected, true),
        ("DREQ_RCVD", EventKind::Disconnected, true),
        ("IDLE", EventKind::TimewaitExit, true),
        ("TIMEWAIT", EventKind::Disconnected, false),
        ("ESTABLISHED", EventKind::Unreachable, false),
        ("ESTABLISHED", EventKind::AddrChange, false),
        ("", EventKind::RouteResolved, false),
    ] {
        let mut run = Run::new();
        run.take(state, event);
        let expected = silent.then_some((Bug::EventCannotCome, 5));
        assert_eq!(run.watch(60, &[on_channel()]), expected, "{event} in {state}");
    }
}

#[test]
fn a_wait_on_a_silent_channel_is_fine_while_anything_else_can_happen() {
    let mut run = Run::new();
    run.take("IDLE", EventKind::Rejected);
    assert_eq!(run.watch(60, &[on_channel(), Wait::Nothing]), None);
    assert_eq!(run.watch(60, &[on_channel(), Wait::Input(vec![0])]), None);
    assert_eq!(run.watch(60, &[on_channel(), Wait::Signal]), None);
    assert_eq!(run.watch(60, &[Wait::Input(vec![FD, 0])]), None);
    run.listen();
    assert_eq!(run.watch(60, &[on_channel()]), None);
}

#[test]
fn a_disconnect_is_unanswered_only_if_the_peer_waits() {
    let mut run = Run::new();
    run.receive_dreq();
    run.take("DREQ_RCVD", EventKind::Disconnected);
    assert_eq!(run.watch(60, &[Wait::Nothing]), None);
    run.receive_dreq();
    assert_eq!(run.watch(60, &[Wait::Nothing]), Some((Bug::UnansweredDisconnect, 1)));
}

#[test]
fn other_threads_get_a_moment_to_hear_of_a_removal() {
    let mut run = Run::new();
    run.take("IDLE", EventKind::DeviceRemoval);
    let failed = Entry::Failed { call: Call::Connect, object: Some(ID), errno: libc::ENXIO };
    run.feed(OTHER, failed.clone());
    assert_eq!(run.bugs(), []);
    run.now += 1_000_000;
    run.feed(OTHER, failed.clone());
    run.feed(OTHER, failed);
    assert_eq!(run.bugs(), [Bug::UseAfterRemoval]);
}

#[test]
fn a_slow_teardown_after_removal_is_fine_while_it_moves() {
    let mut run = Run::new();
    run.make(PD, &[]);
    run.make(QP, &[PD]);
    run.main(Entry::DeviceRemoved { device: "softcm0".into() });
    assert_eq!(run.watch(2, &[Wait::Nothing]), None);
    run.main(Entry::Destroyed { object: QP });
    assert_eq!(run.watch(60, &[Wait::Nothing]), Some((Bug::RemovalIgnored, 30)));
}

#[test]
fn a_killed_process_leaks_only_what_it_was_done_with() {
    let leaked = |ending: &[Entry]| {
        let mut run = Run::new();
        run.listen();
        ending.iter().chain([&Entry::Gone]).for_each(|entry| run.main(entry.clone()));
        run.found.pop().map(|finding| finding.summary)
    };
    assert_eq!(leaked(&[]), None);
    let rejected = leaked(&[Entry::Command { call: Call::Reject, object: ID }]);
    assert_eq!(rejected.unwrap(), "The process ended without destroying 1 id.");
    let exited = leaked(&[Entry::Exit { status: 0 }]);
    assert_eq!(exited.unwrap(), "The process ended without destroying 2 ids, 1 event channel.");
}

#[test]
fn a_server_that_waits_for_a_client_has_not_hung() {
    let mut run = Run::new();
    run.listen();
    let idle = [Wait::Sibling, on_channel()];
    assert_eq!(run.ending(&idle, Wait::Nothing), None, "the shell may yet start a client");
    assert_eq!(run.ending(&idle, Wait::Child), Some(Ending::LeftWaiting));

    run.take("REP_SENT", EventKind::ConnectRequest);
    assert_eq!(run.ending(&idle, Wait::Child), None, "a timer is running");
    run.take("IDLE", EventKind::Rejected);
    let reason = "server is blocked for good in a wait for another thread and a wait for input \
                  after REJECTED";
    assert_eq!(run.ending(&idle, Wait::Child), Some(Ending::Hung { reason: reason.into() }));

    run.main(Entry::Destroyed { object: ID });
    assert_eq!(run.ending(&[Wait::Nothing], Wait::Child), Some(Ending::LeftWaiting), "it polls");
}

#[test]
fn a_polling_server_is_not_left_waiting_while_a_client_may_be_waiting_for_it() {
    let mut run = Run::new();
    run.main(Entry::Destroyed { object: ID });
    run.listen();
    assert_eq!(run.ending(&[Wait::Nothing], Wait::Nothing), None);
    let blocked = run.now;
    assert_eq!(run.ending(&[Wait::Nothing], Wait::Input(vec![0])), Some(Ending::LeftWaiting));
    assert!(run.now - blocked >= 1_500_000);
}

#[test]
fn a_removal_is_ignored_by_the_time_of_the_exit_and_not_of_its_discovery() {
    for (exits_after, is_ignored) in [(100_000, false), (2_000_000, true)] {
        let mut run = Run::new();
        run.make(PD, &[]);
        run.main(Entry::DeviceRemoved { device: "softcm0".into() });
        run.now += exits_after;
        run.main(Entry::Exit { status: 1 });
        run.now += 5_000_000;
        run.main(Entry::Gone);
        assert_eq!(run.bugs().contains(&Bug::RemovalIgnored), is_ignored);
    }
}
