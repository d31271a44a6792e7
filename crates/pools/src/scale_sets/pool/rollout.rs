//! How many machines a pool may have, and which ones go.

use crate::machine_pool::MachinePool;
use crate::scale_sets::halt::Halt;
use crate::scale_sets::view::PoolSpec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub desired: usize,
    pub surge: usize,
    pub unavailable: usize,
}

/// A machine that is not leaving, has not failed, and that nobody has asked to delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub is_outdated: bool,
    pub is_ready: bool,
}

pub fn desired(machine_pool: &MachinePool) -> usize {
    machine_pool.replicas.and_then(|replicas| replicas.try_into().ok()).unwrap_or_default()
}

impl Bounds {
    pub fn new(spec: &PoolSpec, machine_pool: &MachinePool) -> Result<Self, Halt> {
        // Taking either for 0 would remove every machine.
        if machine_pool.replicas.map_or(machine_pool.replicas_manager().is_none(), i32::is_negative) {
            return Err(Halt::invalid("set the MachinePool's spec.replicas to 0 or more"));
        }
        let (given, desired) = (&spec.strategy.rolling_update, desired(machine_pool));
        let of = |total| given.max_surge.hundredths_of(total).zip(given.max_unavailable.hundredths_of(total));
        let invalid = |fault| {
            Halt::invalid(format!("in spec.strategy.rollingUpdate, maxSurge and maxUnavailable {fault}"))
        };
        let (surge, unavailable) =
            of(desired).ok_or_else(|| invalid("must be counts, or percentages such as 25%"))?;
        if of(1) == Some((0, 0)) {
            return Err(invalid("cannot both be 0"));
        }
        Ok(Self { desired, surge: surge.div_ceil(100), unavailable: unavailable / 100 })
    }

    /// The surge shrinks with the work that is left, so that no machine is made only to be removed.
    pub fn size_with(self, outdated: usize) -> usize {
        self.desired.saturating_add(self.surge.min(outdated))
    }

    /// Takes candidates in the order of the delete policy, and returns the places of those that go.
    ///
    /// A new machine counts only once it is ready. So a broken image stops a rollout, and an outage that makes
    /// every Node unready at once takes no more than the budget.
    pub fn select(self, candidates: &[Candidate]) -> Vec<usize> {
        let worst_first = |is_outdated| {
            let mut places: Vec<_> =
                (0..candidates.len()).filter(|&it| candidates[it].is_outdated == is_outdated).collect();
            places.sort_by_key(|&it| candidates[it].is_ready);
            places
        };
        let (mut outdated, mut current) = (worst_first(true), worst_first(false));
        let serving = candidates.iter().filter(|it| it.is_outdated || it.is_ready).count();
        outdated.truncate(serving.saturating_sub(self.desired.saturating_sub(self.unavailable)));
        current.truncate(current.len().saturating_sub(self.desired));
        [outdated, current].concat()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `O` is outdated and `N` new; a small letter is not ready. Returns those that go.
    fn select(machines: &str, desired: usize, unavailable: usize) -> String {
        let letters: Vec<_> = machines.chars().collect();
        let candidate = |letter: &char| Candidate {
            is_outdated: "Oo".contains(*letter),
            is_ready: letter.is_uppercase(),
        };
        let candidates: Vec<_> = letters.iter().map(candidate).collect();
        Bounds { desired, surge: 1, unavailable }
            .select(&candidates)
            .into_iter()
            .map(|it| letters[it])
            .collect()
    }

    #[test]
    fn what_goes() {
        for (machines, desired, unavailable, expected) in [
            ("NNN", 3, 1, ""),
            ("OOOn", 3, 0, ""),
            ("OOON", 3, 0, "O"),
            ("OOOn", 3, 1, "O"),
            ("OOO", 3, 9, "OOO"),
            ("OoON", 3, 0, "o"),
            ("OoOn", 3, 0, ""),
            ("ooon", 3, 1, "o"),
            ("NnNN", 2, 0, "nN"),
            ("ONON", 2, 0, "OO"),
            ("nNn", 0, 0, "nnN"),
        ] {
            assert_eq!(
                select(machines, desired, unavailable),
                expected,
                "{machines} {desired} {unavailable}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_ready_machine_goes_below_the_floor(machines in "[OoNn]{0,12}", desired in 0..8usize, unavailable in 0..4usize) {
            let ready = |text: &str| text.matches(char::is_uppercase).count();
            let going = ready(&select(&machines, desired, unavailable));
            prop_assert!(going == 0 || ready(&machines) - going >= desired.saturating_sub(unavailable));
        }
    }
}
