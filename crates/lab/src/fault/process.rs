//! Naming a process so that the name holds in every run, which its pid does not.

use std::fmt;

use crate::text::is_bare;

/// `PROGRAM[#K] [ARGUMENT…]`: the processes that run that program with those arguments among
/// theirs, or only the Kth of them to use RDMA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub(crate) program: String,
    pub(crate) arguments: Vec<String>,
    pub(crate) ordinal: Option<u64>,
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
        let (path, ordinal) = match first.rsplit_once('#') {
            Some((path, ordinal)) => (path, Some(ordinal.parse().ok().filter(|&k| k > 0)?)),
            None => (first, None),
        };
        let program = path.rsplit('/').next().filter(|name| !name.is_empty())?.to_owned();
        Some(Self { program, arguments: words.map(str::to_owned).collect(), ordinal })
    }

    /// Whether it has `#K`.
    pub fn has_ordinal(&self) -> bool {
        self.ordinal.is_some()
    }

    /// Ignores the ordinal, which only the run as a whole can count.
    pub(crate) fn matches(&self, command: &[String]) -> bool {
        (self.program == "*" || self.program == program_name(command))
            && self.arguments.iter().all(|word| command.iter().skip(1).any(|given| given == word))
    }

    /// The plainest name for `commands[index]` alone. `commands` is in order of first RDMA use.
    pub fn singling_out(commands: &[&[String]], index: usize) -> Self {
        let command = commands[index];
        let name = program_name(command);
        let program = if is_bare(name) { name } else { "*" }.to_owned();
        let bare = Self { program, arguments: Vec::new(), ordinal: None };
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
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        self.ordinal.iter().try_for_each(|ordinal| write!(f, "#{ordinal}"))?;
        self.arguments.iter().try_for_each(|word| write!(f, " {word}"))
    }
}
