//! What a step can say.

use std::time::Duration;

use softcm_cm_core::{Address, MessageKind, PortSpace};

use crate::arguments::{Arguments, Parsed, number, one_of, quoted};
use crate::names;

/// An hour, which is longer than any of the protocol's waits.
const LONGEST_WAIT_MS: u32 = 3_600_000;
/// Stands for `RDMA_PS_IB` with a UD QP, where a step names a port space.
pub(crate) const IB_DATAGRAM: u16 = 0xffff;
pub(crate) const QUERY_PATH: u16 = 1;
pub(crate) const OPTION_REUSEADDR: u16 = 1;
pub(crate) const OPTION_AFONLY: u16 = 2;

// The keywords, with the values that the kernel's headers give them.
const SPACES: [(&str, u16); 5] = [
    ("tcp", PortSpace::Tcp as u16),
    ("udp", PortSpace::Udp as u16),
    ("ib", PortSpace::Ib as u16),
    ("ib-ud", IB_DATAGRAM),
    ("ipoib", PortSpace::Ipoib as u16),
];
const QP_EVENTS: [(&str, u16); 2] = [("established", 4), ("migrated", 6)];
const QP_STATES: [(&str, u16); 3] = [("init", 1), ("rtr", 2), ("rts", 3)];
const QUERIES: [(&str, u16); 3] = [("addr", 0), ("path", QUERY_PATH), ("gid", 2)];
const OPTIONS: [(&str, u16); 4] =
    [("tos", 0), ("reuseaddr", OPTION_REUSEADDR), ("afonly", OPTION_AFONLY), ("ack-timeout", 3)];
const JOIN_FLAGS: [(&str, u16); 2] = [("full", 0), ("send-only", 1)];

#[derive(Debug)]
pub(crate) enum Step {
    /// On the id with this name.
    Command(String, Command),
    Get(usize),
    Drain,
    Close(usize),
    Wait(Duration),
    Unplug,
    Plug,
    Hold(Selector),
    Release(Selector),
    /// With how many messages, or `None` for all.
    Drop(Selector, Option<u32>),
    Duplicate(Selector),
}

/// A command of `rdma_user_cm.h`. `ip_only` chooses its older form, which has no room for `AF_IB`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    Create {
        channel: usize,
        space: u16,
    },
    Destroy,
    Bind {
        address: Address,
        ip_only: bool,
    },
    Listen {
        backlog: u32,
    },
    Resolve {
        to: Address,
        from: Option<Address>,
        ip_only: bool,
    },
    Route {
        timeout_ms: u32,
    },
    Connect(Parameters),
    Accept(Parameters),
    Establish,
    Reject {
        data: u8,
        reason: u8,
    },
    Disconnect,
    Notify {
        event: u16,
    },
    QpAttr {
        state: u16,
    },
    QueryRoute,
    Query {
        option: u16,
    },
    Option {
        name: u16,
        value: u8,
    },
    /// Without flags, it is the older form.
    Join {
        group: usize,
        flags: Option<u16>,
    },
    Leave {
        group: usize,
    },
    Migrate {
        channel: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters {
    /// `None` for the id's own.
    pub(crate) qpn: Option<u8>,
    pub(crate) qkey: u32,
    pub(crate) data: u8,
    pub(crate) srq: u8,
    pub(crate) resources: u8,
    pub(crate) depth: u8,
    pub(crate) flow: u8,
    pub(crate) retry: u8,
    pub(crate) rnr: u8,
    pub(crate) valid: u8,
    pub(crate) vendor: u32,
    pub(crate) ece: u32,
}

/// Which messages a step is about. `None` stands for any.
#[derive(Clone, Debug)]
pub(crate) struct Selector {
    pub(crate) kind: Option<MessageKind>,
    pub(crate) from: Option<String>,
}

type Reader<T> = fn(&mut Arguments<'_>) -> Parsed<T>;

/// The steps whose first argument is an id.
const COMMANDS: [(&str, Reader<Command>); 22] = [
    ("create", |words| {
        let channel = words.optional().map_or(Ok(0), names::channel)?;
        Ok(Command::Create { channel, space: words.keyword(Some(SPACES[0].1), &SPACES)? })
    }),
    ("destroy", |_| Ok(Command::Destroy)),
    ("bind", |words| Ok(Command::Bind { address: address(words)?, ip_only: false })),
    ("bind-ip", |words| Ok(Command::Bind { address: address(words)?, ip_only: true })),
    ("listen", |words| Ok(Command::Listen { backlog: words.number_or(8)? })),
    ("resolve", |words| resolve(words, false)),
    ("resolve-ip", |words| resolve(words, true)),
    ("route", |words| Ok(Command::Route { timeout_ms: words.number_or(2000)? })),
    ("connect", |words| parameters(words).map(Command::Connect)),
    ("accept", |words| parameters(words).map(Command::Accept)),
    ("establish", |_| Ok(Command::Establish)),
    ("reject", |words| {
        Ok(Command::Reject {
            data: words.key("data", u8::MAX)?,
            reason: words.key("reason", u8::MAX)?,
        })
    }),
    ("disconnect", |_| Ok(Command::Disconnect)),
    ("notify", |words| {
        Ok(Command::Notify { event: words.keyword(Some(QP_EVENTS[0].1), &QP_EVENTS)? })
    }),
    ("qp-attr", |words| Ok(Command::QpAttr { state: words.keyword(None, &QP_STATES)? })),
    ("query-route", |_| Ok(Command::QueryRoute)),
    ("query", |words| Ok(Command::Query { option: words.keyword(None, &QUERIES)? })),
    ("option", |words| {
        let name = words.keyword(None, &OPTIONS)?;
        Ok(Command::Option { name, value: number(words.word("the option's value")?, u8::MAX)? })
    }),
    ("join", |words| {
        Ok(Command::Join {
            group: group(words)?,
            flags: Some(words.keyword(Some(0), &JOIN_FLAGS)?),
        })
    }),
    ("join-ip", |words| Ok(Command::Join { group: group(words)?, flags: None })),
    ("leave", |words| Ok(Command::Leave { group: group(words)? })),
    ("migrate", |words| Ok(Command::Migrate { channel: channel(words)? })),
];

const OTHER_STEPS: [(&str, Reader<Step>); 10] = [
    ("get", |words| channel(words).map(Step::Get)),
    ("drain", |_| Ok(Step::Drain)),
    ("close", |words| channel(words).map(Step::Close)),
    ("wait", |words| {
        let time = number(words.word("a number of milliseconds")?, LONGEST_WAIT_MS)?;
        Ok(Step::Wait(Duration::from_millis(time.into())))
    }),
    ("unplug", |_| Ok(Step::Unplug)),
    ("plug", |_| Ok(Step::Plug)),
    ("hold", |words| selector(words).map(Step::Hold)),
    ("release", |words| selector(words).map(Step::Release)),
    ("drop", |words| Ok(Step::Drop(selector(words)?, count(words)?))),
    ("duplicate", |words| selector(words).map(Step::Duplicate)),
];

impl Step {
    /// `text` has one space between its words.
    pub(crate) fn parse(text: &str) -> Parsed<Self> {
        let mut words = text.split(' ');
        let first = words.next().unwrap_or_default();
        let mut arguments = Arguments::new(words);
        let step = match (one_of(first, &COMMANDS), one_of(first, &OTHER_STEPS)) {
            (Ok(read), _) => (arguments.word("an id").and_then(names::id))
                .and_then(|id| Ok(Self::Command(id, read(&mut arguments)?))),
            (_, Ok(read)) => read(&mut arguments),
            _ => return Err(unknown(first)),
        };
        let whole = step.and_then(|step| arguments.finish().map(|()| step));
        whole.map_err(|cause| format!("{first}: {cause}"))
    }

    /// The id that it names, if any.
    pub(crate) fn id(&self) -> Option<&str> {
        match self {
            Self::Command(id, _) => Some(id),
            _ => self.selector()?.from.as_deref(),
        }
    }

    pub(crate) fn selector(&self) -> Option<&Selector> {
        match self {
            Self::Hold(it) | Self::Release(it) | Self::Drop(it, _) | Self::Duplicate(it) => {
                Some(it)
            }
            _ => None,
        }
    }
}

fn unknown(word: &str) -> String {
    let typed: String = word.chars().take(40).collect::<String>().to_lowercase().replace('_', "-");
    let likeness = |name: &&str| strsim::jaro_winkler(typed.trim_start_matches("rdma-"), name);
    let names = COMMANDS.map(|(name, _)| name).into_iter().chain(OTHER_STEPS.map(|(name, _)| name));
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|it| likeness(it) > 0.8) {
        Some(nearest) => format!("{} is not a step; did you mean '{nearest}'?", quoted(word)),
        None => format!("{} is not a step; `softcm play --help` lists them", quoted(word)),
    }
}

fn channel(words: &mut Arguments<'_>) -> Parsed<usize> {
    names::channel(words.word("a channel")?)
}

fn address(words: &mut Arguments<'_>) -> Parsed<Address> {
    names::address(words.word("an address")?)
}

fn group(words: &mut Arguments<'_>) -> Parsed<usize> {
    one_of(words.word("a group")?, &[0, 1].map(|index| (names::GROUPS[index].0, index)))
}

fn resolve(words: &mut Arguments<'_>, ip_only: bool) -> Parsed<Command> {
    let to = address(words)?;
    Ok(Command::Resolve { to, from: words.optional().map(names::address).transpose()?, ip_only })
}

fn parameters(words: &mut Arguments<'_>) -> Parsed<Parameters> {
    Ok(Parameters {
        qpn: words.value_of("qpn").map(|word| number(word, u8::MAX)).transpose()?,
        qkey: words.key("qkey", u32::MAX)?,
        data: words.key("data", u8::MAX)?,
        srq: words.key("srq", u8::MAX)?,
        resources: words.key("resources", u8::MAX)?,
        depth: words.key("depth", u8::MAX)?,
        flow: words.key("flow", u8::MAX)?,
        retry: words.key("retry", u8::MAX)?,
        rnr: words.key("rnr", u8::MAX)?,
        valid: number(words.value_of("valid").unwrap_or("1"), 1)?,
        vendor: words.key("vendor", u32::MAX)?,
        ece: words.key("ece", u32::MAX)?,
    })
}

fn selector(words: &mut Arguments<'_>) -> Parsed<Selector> {
    let kinds: Vec<_> = MessageKind::ALL.iter().map(|&kind| (kind.name(), kind)).collect();
    let kind = words.optional().map(|word| one_of(word, &kinds)).transpose()?;
    Ok(Selector { kind, from: words.value_of("from").map(names::id).transpose()? })
}

fn count(words: &mut Arguments<'_>) -> Parsed<Option<u32>> {
    match words.value_of("count").unwrap_or("1") {
        word if word.eq_ignore_ascii_case("all") => Ok(None),
        word => (number(word, u32::MAX).ok().filter(|&count| count > 0).map(Some))
            .ok_or_else(|| format!("count {} is neither all nor a number from 1", quoted(word))),
    }
}
