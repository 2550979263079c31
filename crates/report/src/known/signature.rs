//! One entry: `KIND in PROGRAM [at CALL] [from FUNCTION < CALLER…] [with RULE]`.

use std::fmt;

use softcm_lab::fault::{Rule, RuleError};
use softcm_lab::trace::Bug;

use super::words::{shown, spell};

const FORM: &str = "an entry is KIND in PROGRAM [at CALL] [from FUNCTION < CALLER] [with \"RULE\"]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Finding(Bug),
    Crash,
    /// One that a sweep has met, and that the checker has no finding for.
    Hang,
}

impl Kind {
    fn all() -> impl Iterator<Item = Self> {
        Bug::ALL.iter().copied().map(Self::Finding).chain([Self::Crash, Self::Hang])
    }

    fn name(self) -> &'static str {
        match self {
            Self::Finding(bug) => bug.name(),
            Self::Crash => "crash",
            Self::Hang => "hang",
        }
    }
}

/// What tells a bug from others, and survives a rebuild. A part that is absent matches anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub kind: Kind,
    pub program: String,
    /// The RDMA call that the bug is in, or else the last that its process made.
    pub call: Option<String>,
    /// Innermost first.
    pub functions: Vec<String>,
    pub rule: Option<Rule>,
}

impl Signature {
    pub(super) fn from_words(words: &[String]) -> Result<Self, String> {
        let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
        let name = words.first().ok_or(FORM)?;
        let kind = Kind::all().find(|kind| is(name, kind.name())).ok_or_else(|| {
            format!("{} is not 'crash', 'hang' or the name of a finding; {FORM}", shown(name))
        })?;
        let mut rest = &words[1..];
        let mut take = |keyword: &str| match rest {
            [first, value, others @ ..] if is(first, keyword) => {
                rest = others;
                Some(value.clone())
            }
            _ => None,
        };
        let program = take("in").ok_or_else(|| format!("'in PROGRAM' is missing; {FORM}"))?;
        let call = take("at");
        let functions = std::iter::successors(take("from"), |_| take("<")).collect();
        let rule = take("with").map(|rule| rule.parse()).transpose();
        let rule = rule.map_err(|error: RuleError| error.to_string())?;
        match rest.first() {
            Some(word) => Err(format!("{} is out of place; {FORM}", shown(word))),
            None => Ok(Self { kind, program, call, functions, rule }),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.kind.name(), spell(&self.program))?;
        self.call.iter().try_for_each(|call| write!(f, " at {}", spell(call)))?;
        for (depth, function) in self.functions.iter().enumerate() {
            write!(f, " {} {}", if depth == 0 { "from" } else { "<" }, spell(function))?;
        }
        self.rule.iter().try_for_each(|rule| write!(f, " with {}", spell(&rule.to_string())))
    }
}
