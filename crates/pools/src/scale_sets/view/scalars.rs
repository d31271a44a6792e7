//! Values that Kubernetes lets people write in more than one way.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;

/// A Kubernetes version, with or without its `v` and its patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    suffix: String,
}

impl Release {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().trim_start_matches('v');
        let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
        let mut numbers = numbers.splitn(3, '.').map(|number| number.parse().ok());
        let (major, minor, patch) = (numbers.next()??, numbers.next()??, numbers.next().unwrap_or(Some(0))?);
        Some(Self { major, minor, patch, suffix: suffix.to_owned() })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}{}", self.major, self.minor, self.patch, self.suffix)
    }
}

/// A number of machines, or a percentage of the pool.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Amount(pub(super) IntOrString);

impl Amount {
    /// In hundredths of a machine, for the caller to round. `None` if it is negative or malformed.
    pub fn hundredths_of(&self, total: usize) -> Option<usize> {
        match &self.0 {
            IntOrString::Int(count) => usize::try_from(*count).ok()?.checked_mul(100),
            IntOrString::String(text) => text.strip_suffix('%')?.parse::<usize>().ok()?.checked_mul(total),
        }
    }
}

/// A quantity such as `0.5` or `500m`.
pub fn decimal(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let units = [("n", "e-9"), ("u", "e-6"), ("m", "e-3"), ("k", "e3"), ("M", "e6"), ("", "")];
    let number = units.iter().find_map(|(unit, power)| Some(format!("{}{power}", text.strip_suffix(unit)?)));
    number?.parse().ok().filter(|number: &f64| number.is_finite())
}
