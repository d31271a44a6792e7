use std::fmt;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

/// How many workers may be down at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum MaxUnavailable {
    Nodes(u32),
    Percent(u8),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("give a number of nodes from 1, or a percentage from 1% to 100%")]
pub struct InvalidMaxUnavailable;

impl MaxUnavailable {
    /// A percentage rounds down, but never to a budget that would let nothing start.
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => (workers * usize::from(percent) / 100).max(1),
        }
    }
}

impl Default for MaxUnavailable {
    fn default() -> Self {
        Self::Nodes(1)
    }
}

impl FromStr for MaxUnavailable {
    type Err = InvalidMaxUnavailable;

    fn from_str(text: &str) -> Result<Self, InvalidMaxUnavailable> {
        let text = text.trim();
        match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|p| (1..=100).contains(p)).map(Self::Percent),
            None => text.parse().ok().filter(|count| (1..=1_000_000).contains(count)).map(Self::Nodes),
        }
        .ok_or(InvalidMaxUnavailable)
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<IntOrString> for MaxUnavailable {
    type Error = InvalidMaxUnavailable;

    fn try_from(value: IntOrString) -> Result<Self, InvalidMaxUnavailable> {
        match value {
            IntOrString::Int(count) => count.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl From<MaxUnavailable> for IntOrString {
    fn from(value: MaxUnavailable) -> Self {
        match value {
            MaxUnavailable::Nodes(count) => Self::Int(i32::try_from(count).unwrap_or(i32::MAX)),
            MaxUnavailable::Percent(_) => Self::String(value.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_down_to_at_least_one() {
        let budget = |text: &str, workers| text.parse::<MaxUnavailable>().unwrap().of(workers);
        assert_eq!([budget("10%", 29), budget("10%", 3), budget("100%", 7), budget(" 4", 2)], [2, 1, 7, 4]);
    }

    #[test]
    fn a_budget_that_allows_nothing_is_refused() {
        for text in ["0", "0%", "-1", "101%", "1.5", "two", ""] {
            assert_eq!(text.parse::<MaxUnavailable>(), Err(InvalidMaxUnavailable), "{text}");
        }
    }
}
