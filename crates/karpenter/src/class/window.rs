//! AKS's maintenance window, which gates newer images.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::Client;
use refit_runtime::{Index, Scope, Table, View};
use serde::Deserialize;

pub const CONFIG_MAP: &str = "upcoming-maintenance-window";
pub const START: &str = "aksManagedNodeOSUpgradeSchedule-start";
pub const END: &str = "aksManagedNodeOSUpgradeSchedule-end";

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub metadata: Annotated,
    pub data: BTreeMap<String, String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Annotated {
    pub annotations: BTreeMap<String, String>,
}

impl View for Schedule {}

/// `None` looks in every namespace.
pub fn index(client: &Client, namespace: Option<&str>) -> Index<Schedule> {
    let fields = Some(format!("metadata.name={CONFIG_MAP}"));
    let scope = Scope { fields, namespace: namespace.map(str::to_owned), labels: None };
    Index::of::<v1::ConfigMap>(client, scope)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Window {
    Always,
    /// Neither end belongs to it.
    Between(Timestamp, Timestamp),
    /// Why it cannot be told. It then counts as closed.
    Unknown(String),
}

impl Window {
    pub const CLOSED: Self = Self::Between(Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH);

    pub fn of(schedules: &Table<Schedule>) -> Self {
        schedules.iter().next().map_or(Self::Always, |schedule| schedule.window([START, END]))
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        match self {
            Self::Always => true,
            Self::Between(start, end) => *start < now && now < *end,
            Self::Unknown(_) => false,
        }
    }
}

impl Schedule {
    /// The one under these keys.
    pub fn window(&self, [start, end]: [&str; 2]) -> Window {
        let text = |key: &str| self.data.get(key).filter(|text| !text.is_empty());
        let time = |key| {
            let text = text(key).ok_or_else(|| format!("the ConfigMap {CONFIG_MAP} lacks {key}"))?;
            text.parse().map_err(|_| format!("{key} in the ConfigMap {CONFIG_MAP} is not an RFC 3339 time"))
        };
        match (time(start), time(end)) {
            _ if text(start).or(text(end)).is_none() => Window::Always,
            (Ok(start), Ok(end)) => Window::Between(start, end),
            (Err(problem), _) | (_, Err(problem)) => Window::Unknown(problem),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    fn window(pairs: &[(&str, &str)]) -> Window {
        let data = pairs.iter().map(|&(key, text)| (key.into(), text.into())).collect();
        Schedule { data, ..Schedule::default() }.window([START, END])
    }

    #[test]
    fn without_a_schedule_it_is_always_open() {
        assert_eq!(Window::of(&Table::default()), Window::Always);
        assert_eq!(
            window(&[("aksManagedAutoUpgradeSchedule-start", "2030-01-01T00:00:00Z")]),
            Window::Always
        );
        assert_eq!(window(&[(START, ""), (END, "")]), Window::Always);
        assert!(Window::Always.is_open(at(0)));
    }

    #[test]
    fn it_is_open_strictly_between_its_ends() {
        let window = window(&[(START, "1970-01-01T02:00:10+02:00"), (END, "1970-01-01T00:00:20Z")]);
        assert_eq!([10, 11, 19, 20].map(|second| window.is_open(at(second))), [false, true, true, false]);
    }

    #[test]
    fn half_a_schedule_or_a_bad_time_names_the_key_and_counts_as_closed() {
        let time = "2030-01-01T00:00:00Z";
        for (start, end, key) in [(time, "", END), ("", time, START), ("2030-01-01 00:00", time, START)] {
            let window = window(&[(START, start), (END, end)]);
            assert!(matches!(&window, Window::Unknown(problem) if problem.contains(key)), "{window:?}");
            assert!(!window.is_open(at(0)));
        }
    }
}
