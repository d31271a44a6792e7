//! One measured number and its target.

use std::fmt::Write;
use std::time::Duration;

use serde::{Serialize, Serializer};

/// The smallest value that a figure can show, and one tick of CPU time.
const RESOLUTION: f64 = 0.01;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figure {
    pub name: &'static str,
    #[serde(serialize_with = "shown")]
    value: f64,
    unit: &'static str,
    at_most: Option<f64>,
    /// The peer's figure that the target is a share of.
    #[serde(skip_serializing_if = "Option::is_none")]
    basis: Option<String>,
    #[serde(skip)]
    follows_work: bool,
}

impl Figure {
    pub fn new(name: &'static str, value: f64, unit: &'static str) -> Self {
        Self { name, value, unit, at_most: None, basis: None, follows_work: false }
    }

    pub fn count(name: &'static str, count: usize) -> Self {
        Self::new(name, number(count), "")
    }

    pub fn time(name: &'static str, time: Duration) -> Self {
        Self::new(name, time.as_secs_f64(), "s")
    }

    pub fn at_most(self, target: f64) -> Self {
        Self { at_most: Some(rounded(target)), ..self }
    }

    /// At most `share` of what another program was recorded to need for the full size.
    pub fn beside(self, peer: &str, recorded: f64, share: f64) -> Self {
        Self {
            basis: Some(format!("{share:.2} of {peer}'s recorded {recorded}")),
            ..self.at_most(share * recorded)
        }
    }

    pub fn without_peer(self) -> Self {
        Self { at_most: self.at_most.filter(|_| self.basis.is_none()), basis: None, ..self }
    }

    /// It may grow no faster than the work.
    pub fn following_work(self) -> Self {
        Self { follows_work: true, ..self }
    }

    pub fn is_missed(&self) -> bool {
        self.at_most.is_some_and(|target| self.value > target)
    }

    pub fn row(&self) -> String {
        let mut row = format!("  {:<48}{:>9} {:<4}", self.name, rounded(self.value), self.unit);
        if let Some(target) = self.at_most {
            let basis = self.basis.as_ref().map(|basis| format!(" ({basis})")).unwrap_or_default();
            let _ =
                write!(row, "at most {target}{basis}: {}", if self.is_missed() { "MISSED" } else { "met" });
        }
        row.trim_end().to_owned()
    }
}

/// How many times larger each figure is for ten times the work.
pub fn growth(tenth: &[Figure], full: &[Figure]) -> Vec<Figure> {
    let ratio = |large: &Figure| {
        let small = tenth.iter().find(|small| small.name == large.name)?;
        Some(Figure::new(large.name, large.value / small.value.max(RESOLUTION), "x").at_most(10.0))
    };
    full.iter().filter(|figure| figure.follows_work).filter_map(ratio).collect()
}

pub fn number(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn shown<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(rounded(*value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_judged_before_it_is_rounded() {
        let lost = |seconds| Figure::new("Lost", seconds, "s").at_most(0.25);
        assert!(lost(0.254).row().ends_with("0.25 s   at most 0.25: MISSED"));
        assert!(!lost(0.25).is_missed());
    }
}
