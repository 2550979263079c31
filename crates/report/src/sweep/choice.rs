//! Which of the planned faults are tried, and in what order.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;
use softcm_lab::fault::Rule;

use super::Planned;

const MAX_PATTERN_LEN: usize = 400;

/// Whole words of a rule, in any letter case. `*` stands for any text.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub fn matches(&self, rule: &Rule) -> bool {
        self.regex.is_match(&rule.to_string())
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if !(1..=MAX_PATTERN_LEN).contains(&text.len()) {
            return Err(format!("a pattern has 1 to {MAX_PATTERN_LEN} characters"));
        }
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let edge = |is_in_word: bool| if is_in_word { r"\b" } else { "" };
        let (start, end) = (edge(text.starts_with(is_in_word)), edge(text.ends_with(is_in_word)));
        let body = text.split('*').map(regex_lite::escape).collect::<Vec<_>>().join(".*");
        let regex = Regex::new(&format!("(?i){start}{body}{end}"));
        Ok(Self { text, regex: regex.map_err(|error| error.to_string())? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// One of several parts of a plan, written `I/N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: u32,
    count: u32,
}

impl Shard {
    /// This depends on the rule alone. So if a race gives two machines plans that differ, the rules
    /// that they have in common are still tried once each.
    pub fn has(self, rule: &Rule) -> bool {
        crc32fast::hash(rule.to_string().as_bytes()) % self.count == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(number, count): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(read);
        let shard = shard.filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("expected I/N with I from 1 to N, such as 2/4")
    }
}

/// Orders faults so that any first part of them covers as much as it can. An action that has not
/// been tried at a call site comes before any that has, and new sites and new kinds of fault lead.
pub fn most_novel_first(mut left: Vec<Planned>) -> Vec<Planned> {
    let mut numbers = HashMap::new();
    let mut number = |text: String| {
        let next = numbers.len();
        *numbers.entry(text).or_insert(next)
    };
    let features = |Planned { rule, site, .. }: &Planned| {
        let kind = format!("{}:{}", rule.action.name(), rule.point);
        [format!("{kind} at {site}"), format!("at {site}"), kind, rule.action.name().to_owned()]
    };
    let mut features: Vec<_> = left.iter().map(|it| features(it).map(&mut number)).collect();
    let (mut tried, mut ordered) = (vec![0; numbers.len()], Vec::new());
    let staleness = |features: &[usize; 4], tried: &[usize]| {
        let [both, site, kind, action] = features.map(|feature| tried[feature]);
        (both, site.min(kind), site + kind, action)
    };
    while let Some(best) = (0..left.len()).min_by_key(|&at| staleness(&features[at], &tried)) {
        features.remove(best).into_iter().for_each(|feature| tried[feature] += 1);
        ordered.push(left.remove(best));
    }
    ordered
}
