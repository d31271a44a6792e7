//! Tells a leak from noise, in samples taken at even intervals.

/// The first third of the samples is a warm-up, and the last is compared with the second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trend {
    /// The highest of the second third.
    pub earlier: f64,
    /// The median of the last third.
    pub later: f64,
}

impl Trend {
    /// `None` with fewer than two samples in a third.
    pub fn of(samples: &[f64]) -> Option<Self> {
        let third = Some(samples.len() / 3).filter(|&third| third >= 2)?;
        let (earlier, later) = samples[samples.len() - 2 * third..].split_at(third);
        let mut later = later.to_vec();
        later.sort_by(f64::total_cmp);
        Some(Self { earlier: earlier.iter().copied().reduce(f64::max)?, later: later[third / 2] })
    }

    pub fn rise(self) -> f64 {
        self.later - self.earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_rises_and_a_warm_up_or_a_spike_does_not() {
        let rise = |samples: &[u8]| {
            Trend::of(&samples.iter().copied().map(f64::from).collect::<Vec<_>>()).map(Trend::rise)
        };
        assert_eq!(rise(&[5, 5, 5, 6, 6, 6, 7, 7, 7]), Some(1.0));
        assert_eq!(rise(&[1, 4, 7, 8, 9, 8, 9, 30, 8]), Some(0.0));
        assert_eq!(rise(&[90, 90, 90, 90, 5, 6, 7, 8, 9, 10]), Some(2.0));
        assert_eq!(rise(&[1, 2, 3, 4, 5]), None);
    }
}
