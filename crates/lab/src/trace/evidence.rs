//! What a process tells the checker so that it can explain an error from both ends. None of this
//! goes into traces, so it may change from one release to the next.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Bug, Object, Topic};

/// Something that went wrong, as the process in which it happened sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub object: Option<Object>,
    /// What the program sees, as a sentence.
    pub summary: String,
    /// What the record's stack shows, such as `The request was posted`.
    pub site: String,
    pub reason: Reason,
    /// Which of the run's counters the process adds to, each time that this happens.
    pub counter: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TroubleKind {
    Note(Topic),
    Finding(Bug),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    /// A clause, with no capital or full stop.
    pub cause: String,
    pub fix: String,
    pub clue: Clue,
}

/// Where the checker can learn more than the process knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clue {
    None,
    /// A region of this process, as its own work or a peer's named it.
    Key(KeyUse),
    /// The peer has recorded why it declined the request.
    PeerDeclined,
    NoAnswer,
    NoReceive,
    /// The two QPs' attributes differ.
    PathMtu,
    ReadDepth,
    /// The last change of the QP's state or attributes.
    QpSettings,
    /// How the object was created.
    Origin,
    /// A fault rule chose this process's request, and the rule's text has this word.
    Injected(String),
    InjectedAtPeer,
    /// The device or its link went away, perhaps by a fault rule.
    Device,
    PortHeld {
        port: u16,
        space: u16,
    },
    Backlog,
    DestroyedQp(u32),
    /// The call asked for more than the card has, which is how libraries find out what it has.
    BeyondCard,
    /// The pages of the region with this key were taken away, with this stack.
    PagesGone {
        key: u32,
        stack: Vec<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyUse {
    pub key: u32,
    pub address: u64,
    pub length: u64,
    pub is_remote: bool,
    pub fault: KeyFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyFault {
    /// No live region answers to it.
    Invalid,
    OtherPd,
    Access,
    Bounds,
}

/// A registered region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub lkey: u32,
    pub rkey: u32,
    /// The address that work requests use for its first byte.
    pub address: u64,
    pub length: u64,
}

/// The attributes of a QP that decide whether its work succeeds, named as in `ibv_qp_attr`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpSettings {
    /// Such as `RC`.
    pub service: String,
    pub dest_qp_num: u32,
    pub sq_psn: u32,
    pub rq_psn: u32,
    pub path_mtu_bytes: u32,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    /// Its own GID and its peer's, once it has a path.
    pub gids: Option<(IpAddr, IpAddr)>,
    pub leaves_host: bool,
}

/// A process's answer when the checker finds all of its threads asleep.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The signals that its timers will raise, with signal 1 as the lowest bit.
    pub timer_signals: u64,
    pub unpolled: Vec<Unpolled>,
    /// Changes while the process polls CQs in vain, and is zero after a poll that found something.
    pub fruitless_polls: u32,
}

/// An armed CQ that holds completions, which therefore raise no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unpolled {
    pub cq: Object,
    pub completions: usize,
    /// Whether one is a receive's or has an error. Programs often leave the others for later.
    pub has_news: bool,
    /// Whether any request is posted that could still complete on it.
    pub expects_more: bool,
}
