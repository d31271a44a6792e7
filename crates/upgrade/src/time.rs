use std::time::Duration;

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use serde::{Deserialize, Deserializer};

pub fn after(start: Timestamp, length: GoDuration) -> Timestamp {
    start.checked_add(Duration::from(length)).unwrap_or(Timestamp::MAX)
}

/// Kubernetes stores times that lie beyond jiff's last. One must not hide its Node or pod from every planner.
pub fn lenient<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}
