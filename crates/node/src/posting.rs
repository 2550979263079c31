//! The one way by which work requests reach the engine.

use crate::{Node, VerbsHost, receive};
use softcm_abi::ibv_sge;
use softcm_hooks::{Address, Attempt, Call, Hooks, Notice, Request};
use softcm_sync::BiasedGuard;
use softcm_verbs::{
    CallSite, Engine, PlainRequest, Qpn, ReceiveTarget, Result, Room, SendRequest, WorkFault,
};

/// Posts the requests of one call.
pub struct Poster<'a>(Mode<'a>);

enum Mode<'a> {
    /// The engine stays locked for the whole list.
    Plain(BiasedGuard<'a, Engine<VerbsHost>>),
    Watched(Watched<'a>),
}

/// The hooks see each request with no lock held, since they may sleep or remove the device.
#[derive(Clone, Copy)]
struct Watched<'a> {
    node: &'a Node,
    hooks: &'static dyn Hooks,
    queue: Address,
    site: CallSite,
}

impl Node {
    /// Runs a call that posts one request, which is most calls. Gives false, with nothing posted, if
    /// the request is refused or the hooks must see it. [`post`](Self::post) then does the whole job.
    ///
    /// It is faster because no reason for a refusal has to be built and handed back.
    #[inline(always)]
    pub fn try_post_alone(&self, post: impl FnOnce(&mut Engine<VerbsHost>) -> Result<()>) -> bool {
        let site = match self.hooks() {
            None => CallSite::default(),
            Some(hooks) if hooks.watches_work() => return false,
            Some(hooks) => hooks.call_site(),
        };
        let mut engine = self.engine().lock();
        engine.set_call_site(site);
        let is_posted = post(&mut engine).is_ok();
        if receive::settle(&mut engine) {
            drop(engine);
            self.deliver_cm_input();
        }
        is_posted
    }

    /// Runs a call that posts to the QP or SRQ at `queue`.
    #[inline(always)]
    pub fn post(
        &self,
        call: Call,
        queue: Address,
        post: impl FnOnce(&mut Poster<'_>) -> Result<()>,
    ) -> Result<()> {
        let site = self.hooks().map(|hooks| hooks.call_site());
        let hooks = self.hooks().filter(|hooks| hooks.watches_work());
        let outcome =
            hooks.map_or(Ok(()), |hooks| Ok(hooks.admit(Attempt::Call(call, Some(queue)))?));
        let outcome = outcome.and_then(|()| {
            let mut poster = Poster(match hooks {
                None => {
                    let mut engine = self.engine().lock();
                    site.inspect(|site| engine.set_call_site(*site));
                    Mode::Plain(engine)
                }
                Some(hooks) => Mode::Watched(Watched {
                    node: self,
                    hooks,
                    queue,
                    site: site.unwrap_or_default(),
                }),
            });
            let outcome = post(&mut poster);
            if let Mode::Plain(engine) = &mut poster.0 {
                receive::settle(engine);
            }
            outcome
        });
        self.deliver_cm_input();
        if let (Some(hooks), Err(error)) = (hooks, &outcome) {
            hooks.notice(Notice::Failed { call, object: Some(queue), errno: error.errno() });
        }
        outcome
    }
}

impl Poster<'_> {
    /// The room that `of` finds in a queue, before a list is posted to it.
    pub fn room(
        &mut self,
        of: impl FnOnce(&mut Engine<VerbsHost>) -> Result<Room>,
    ) -> Result<Room> {
        match &mut self.0 {
            Mode::Plain(engine) => of(engine),
            Mode::Watched(watched) => watched.node.with_engine(of),
        }
    }

    pub fn send(&mut self, qp: Qpn, request: SendRequest) -> Result<()> {
        match &mut self.0 {
            Mode::Plain(engine) => engine.post_send(qp, request),
            Mode::Watched(watched) => watched.send(qp, request),
        }
    }

    #[inline(always)]
    pub fn send_plain(&mut self, qp: Qpn, request: PlainRequest) -> Result<()> {
        match &mut self.0 {
            Mode::Plain(engine) => engine.post_plain(qp, request),
            Mode::Watched(watched) => watched.send(qp, request.into()),
        }
    }

    /// Posts every request, or none.
    #[inline]
    pub fn send_all(&mut self, qp: Qpn, requests: &mut Vec<SendRequest>) -> Result<()> {
        match &mut self.0 {
            Mode::Plain(engine) => engine.post_sends(qp, requests),
            Mode::Watched(watched) => {
                watched.node.with_engine(|engine| engine.check_sends(qp, requests))?;
                requests.drain(..).try_for_each(|request| watched.send_checked(qp, request))
            }
        }
    }

    #[inline(always)]
    pub fn receive(&mut self, queue: ReceiveTarget, wr_id: u64, list: &[ibv_sge]) -> Result<()> {
        match &mut self.0 {
            Mode::Plain(engine) => engine.post_recv(queue, wr_id, list, None),
            Mode::Watched(watched) => watched.receive(queue, wr_id, list),
        }
    }
}

// A request that is refused, as by a full queue, is not shown to the hooks.
impl Watched<'_> {
    fn fault(self, request: Request<'_>) -> Option<WorkFault> {
        self.hooks.admit_work(self.queue, request)
    }

    fn post(self, post: impl FnOnce(&mut Engine<VerbsHost>) -> Result<()>) -> Result<()> {
        self.node.with_engine(|engine| {
            engine.set_call_site(self.site);
            post(engine)
        })
    }

    #[cold]
    fn send(self, qp: Qpn, request: SendRequest) -> Result<()> {
        self.node.with_engine(|engine| engine.check_sends(qp, std::slice::from_ref(&request)))?;
        self.send_checked(qp, request)
    }

    #[cold]
    fn send_checked(self, qp: Qpn, request: SendRequest) -> Result<()> {
        let fault = self.fault(Request::Send(&request));
        self.post(|engine| match fault {
            Some(fault) => engine.post_faulty_send(qp, request, fault),
            None => engine.post_send(qp, request),
        })
    }

    #[cold]
    fn receive(self, queue: ReceiveTarget, wr_id: u64, list: &[ibv_sge]) -> Result<()> {
        self.node.with_engine(|engine| engine.check_recv(queue, list))?;
        let failure = match self.fault(Request::Receive { wr_id, list }) {
            Some(WorkFault::Fails(status)) => Some(status),
            _ => None,
        };
        self.post(|engine| engine.post_recv(queue, wr_id, list, failure))
    }
}
