//! How long Kubernetes maintains a minor version.

use crate::Version;

/// The year and month in which a minor version's patches end. `None` for one that ended before 2024.
///
/// Source: `data/releases/schedule.yaml` in kubernetes/website. From v1.26 to v1.37 each has ended, or will, in
/// the last days of February, June or October. Later ones are expected to keep that pace.
pub fn end_of_life(version: &Version) -> Option<(u64, u64)> {
    let since = version.minor().checked_sub(26).filter(|_| version.major() == 1)?;
    Some((2024 + since / 3, 2 + 4 * (since % 3)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_months_are_those_of_the_published_schedule() {
        let ends = [25, 26, 27, 34, 35, 36, 37].map(|minor| end_of_life(&Version::new(1, minor, 0)));
        let published = [(2024, 2), (2024, 6), (2026, 10), (2027, 2), (2027, 6), (2027, 10)].map(Some);
        assert_eq!((ends[0], &ends[1..]), (None, &published[..]));
    }
}
