use std::collections::BTreeMap;

use serde::Deserialize;

/// What a pod requests or a node offers. Amounts are in thousandths, so that sums of them are exact.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, String>")]
pub struct Resources {
    cpu: f64,
    memory: f64,
    pods: f64,
    /// Devices, huge pages and the like; few pods have any.
    others: BTreeMap<String, f64>,
}

const ONE: f64 = 1000.0;

impl Resources {
    /// With the place that a pod itself takes on its node.
    pub(super) fn of_one_pod(self) -> Self {
        Self { pods: ONE, ..self }
    }

    pub fn covers(&self, wanted: &Self) -> bool {
        let enough = |has: f64, wants: f64| wants <= has.max(0.0);
        enough(self.cpu, wanted.cpu)
            && enough(self.memory, wanted.memory)
            && enough(self.pods, wanted.pods)
            && wanted
                .others
                .iter()
                .all(|(name, &wants)| enough(self.others.get(name).map_or(0.0, |it| *it), wants))
    }

    /// Of what a node offers.
    pub fn is_filled_by(&self, pods: usize) -> bool {
        self.pods > 0.0 && u32::try_from(pods).is_ok_and(|pods| f64::from(pods) * ONE >= self.pods)
    }

    /// Some order from small to large.
    pub fn cmp_size(&self, other: &Self) -> std::cmp::Ordering {
        self.cpu.total_cmp(&other.cpu).then(self.memory.total_cmp(&other.memory))
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |own, other| own + other);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |own, other| own - other);
    }

    pub(super) fn raise_to(&mut self, other: &Self) {
        self.combine(other, f64::max);
    }

    /// Whole devices, such as `nvidia.com/gpu`.
    #[expect(clippy::cast_possible_truncation, reason = "extended resources come in whole numbers")]
    pub fn extended(&self) -> impl Iterator<Item = (&str, i64)> {
        let present = self.others.iter().filter(|(name, amount)| name.contains('/') && **amount > 0.0);
        present.map(|(name, amount)| (name.as_str(), (amount / ONE) as i64))
    }

    fn combine(&mut self, other: &Self, with: fn(f64, f64) -> f64) {
        self.cpu = with(self.cpu, other.cpu);
        self.memory = with(self.memory, other.memory);
        self.pods = with(self.pods, other.pods);
        for (name, &amount) in &other.others {
            let own = self.others.entry(name.clone()).or_default();
            *own = with(*own, amount);
        }
    }
}

impl From<BTreeMap<String, String>> for Resources {
    fn from(quantities: BTreeMap<String, String>) -> Self {
        let amounts = quantities.into_iter().filter_map(|(name, text)| Some((name, thousandths(&text)?)));
        let mut others: BTreeMap<_, _> = amounts.collect();
        let [cpu, memory, pods] = ["cpu", "memory", "pods"].map(|name| others.remove(name).unwrap_or(0.0));
        // An emptied map keeps its memory, and there is one for every pod.
        let others = others.into_iter().filter(|(_, amount)| *amount > 0.0).collect();
        Self { cpu, memory, pods, others }
    }
}

/// Reads a Kubernetes quantity, such as `250m`, `2Gi` or `1e3`.
fn thousandths(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |letter: &str| (1..).zip(["K", "M", "G", "T", "P", "E"]).find(|(_, it)| *it == letter);
    let unit = match &quantity[number.len()..] {
        "n" => 1e-6,
        "u" => 1e-3,
        "m" => 1.0,
        "" => ONE,
        "k" => ONE * 1000.0,
        suffix => match suffix.strip_suffix('i') {
            Some(letter) => ONE * 1024_f64.powi(power(letter)?.0),
            None => ONE * 1000_f64.powi(power(suffix)?.0),
        },
    };
    Some((number.parse::<f64>().ok()? * unit).round()).filter(|amount| amount.is_finite())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixtures::fuzz;

    #[test]
    fn quantities() {
        for (text, amount) in [
            ("250m", Some(250.0)),
            ("0.1", Some(100.0)),
            ("2Ki", Some(2_048_000.0)),
            ("1.5M", Some(1.5e9)),
            ("12e3", Some(1.2e7)),
            ("1E", Some(1e21)),
            ("", None),
            ("1Xi", None),
            ("1é", None),
            ("1e999", None),
        ] {
            assert_eq!(thousandths(text), amount, "{text}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn any_quantity_is_a_finite_amount_or_none(text in r"(?s)[-+]?[0-9]{0,30}\.?[0-9]?(e-?[0-9]{1,3}|[KMGTPEnumk]i?|inf|.{0,2})") {
            prop_assert!(thousandths(&text).is_none_or(f64::is_finite));
        }

        #[test]
        fn spellings_of_one_amount_agree(number in 0..1_000_000_u64) {
            for (one, other) in [("k", "e3"), ("000m", ""), ("G", "000M")] {
                prop_assert_eq!(thousandths(&format!("{number}{one}")), thousandths(&format!("{number}{other}")));
            }
            prop_assert_eq!(thousandths(&format!("{number}Mi")), thousandths(&(number << 20).to_string()));
        }
    }
}
