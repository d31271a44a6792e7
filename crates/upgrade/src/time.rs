use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use kube::core::Duration as GoDuration;
use serde::{Deserialize, Deserializer};

pub fn after(start: Timestamp, length: GoDuration) -> Timestamp {
    start.checked_add(Duration::from(length)).unwrap_or(Timestamp::MAX)
}

/// When `length` has passed since `start`, not counting `outages`, which may overlap.
pub fn after_without(start: Timestamp, length: GoDuration, outages: &[Range<Timestamp>]) -> Timestamp {
    let mut outages = outages.to_vec();
    outages.sort_by_key(|outage| outage.start);
    let mut end = after(start, length);
    let mut counted_until = start;
    for outage in outages {
        if outage.start < end && counted_until < outage.end {
            let lost = outage.start.max(counted_until).duration_until(outage.end);
            end = end.checked_add(lost).unwrap_or(Timestamp::MAX);
            counted_until = outage.end;
        }
    }
    end
}

/// Kubernetes stores times that lie beyond jiff's last. One must not hide its Node or pod from every planner.
pub fn lenient<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_moves_a_deadline_by_its_length_and_only_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (outages, end) in [
            (vec![(0, 50), (300, 400)], 200),
            (vec![(0, 130), (20, 110)], 230),
            (vec![(150, 160), (110, 120), (155, 170)], 230),
            (vec![(190, 210), (215, 220)], 225),
        ] {
            let outages: Vec<_> = outages.into_iter().map(|(start, end)| at(start)..at(end)).collect();
            assert_eq!(after_without(at(100), Duration::from_secs(100).into(), &outages), at(end));
        }
    }
}
