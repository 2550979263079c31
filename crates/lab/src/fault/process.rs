//! Naming a process so that the name holds in every run, which its pid does not.

use std::fmt;

use crate::text::is_bare;

/// `PROGRAM[#K] [ARGUMENT…]`: the processes that run that program with those arguments among
/// theirs, or only the Kth of them to use RDMA. `#parent` or `#child` may come before K.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub(crate) program: String,
    pub(crate) arguments: Vec<String>,
    pub(crate) origin: Option<Origin>,
    pub(crate) ordinal: Option<u64>,
}

/// What tells the two sides of a `fork` apart, which their command lines do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It started its program by `exec`.
    Parent,
    /// It was forked, and has not called `exec` since.
    Child,
}

impl Origin {
    fn name(self) -> &'static str {
        match self {
            Self::Parent => "parent",
            Self::Child => "child",
        }
    }
}

/// The file name of a command line's program.
pub fn program_name(command: &[String]) -> &str {
    command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// The name of the program of `commands[index]`, with what tells it from others of that name.
pub fn distinct_name(commands: &[&[String]], index: usize) -> String {
    let name = program_name(commands[index]);
    match commands.iter().filter(|command| program_name(command) == name).count() {
        1 => name.to_owned(),
        _ => Selector::singling_out(commands, index).to_string(),
    }
}

impl Selector {
    /// `None` without a program, or if K is not a number from 1.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let first = words.next()?;
        let (path, which) = first.rsplit_once('#').map_or((first, None), |(a, b)| (a, Some(b)));
        let is_named = |origin: &Origin| which.is_some_and(|it| it.starts_with(origin.name()));
        let origin = [Origin::Parent, Origin::Child].into_iter().find(is_named);
        let ordinal = match which.map(|it| &it[origin.map_or(0, |origin| origin.name().len())..]) {
            Some("") if origin.is_some() => None,
            Some(number) => Some(number.parse().ok().filter(|&k| k > 0)?),
            None => None,
        };
        let program = path.rsplit('/').next().filter(|name| !name.is_empty())?.to_owned();
        Some(Self { program, arguments: words.map(str::to_owned).collect(), origin, ordinal })
    }

    /// Whether it has `#K`.
    pub fn has_ordinal(&self) -> bool {
        self.ordinal.is_some()
    }

    /// Ignores the origin and the ordinal, which a command line does not show.
    pub(crate) fn matches(&self, command: &[String]) -> bool {
        (self.program == "*" || self.program == program_name(command))
            && self.arguments.iter().all(|word| command.iter().skip(1).any(|given| given == word))
    }

    /// The plainest name for `commands[index]` alone. `commands` is in order of first RDMA use.
    pub fn singling_out(commands: &[&[String]], index: usize) -> Self {
        let command = commands[index];
        let name = program_name(command);
        let program = if is_bare(name) { name } else { "*" }.to_owned();
        let bare = Self { program, arguments: Vec::new(), origin: None, ordinal: None };
        // Ports, addresses and temporary paths may change from run to run.
        let steady = |word: &&String| {
            is_bare(word) && !word.contains(|c: char| c.is_ascii_digit() || c == '/')
        };
        let with = |word: &String| Self { arguments: vec![word.clone()], ..bare.clone() };
        let matching = |selector: &Self, among: &[&[String]]| {
            among.iter().filter(|command| selector.matches(command)).count() as u64
        };
        let unique = std::iter::once(bare.clone())
            .chain(command.iter().skip(1).filter(steady).map(with))
            .find(|selector| matching(selector, commands) == 1);
        unique
            .unwrap_or_else(|| Self { ordinal: Some(matching(&bare, &commands[..=index])), ..bare })
    }

    /// The same, but it tells a parent from its child by that, and not by which was the quicker to
    /// use RDMA. `origins` has one for each command.
    pub fn singling_out_by_origin(
        commands: &[&[String]],
        origins: &[Origin],
        index: usize,
    ) -> Self {
        let plain = Self::singling_out(commands, index);
        let namesakes = || (0..commands.len()).filter(|&other| plain.matches(commands[other]));
        let alike: Vec<_> = namesakes().filter(|&other| origins[other] == origins[index]).collect();
        if alike.len() == namesakes().count() {
            return plain;
        }
        let place = alike.iter().filter(|&&other| other <= index).count() as u64;
        Self { origin: Some(origins[index]), ordinal: (alike.len() > 1).then_some(place), ..plain }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        if self.origin.is_some() || self.ordinal.is_some() {
            write!(f, "#{}", self.origin.map_or("", Origin::name))?;
            self.ordinal.iter().try_for_each(|ordinal| write!(f, "{ordinal}"))?;
        }
        self.arguments.iter().try_for_each(|word| write!(f, " {word}"))
    }
}
