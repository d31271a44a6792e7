use std::collections::BTreeMap;

use refit_protocol::{printable, shortened};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;
use crate::caseless::Caseless;

/// A resource's tags. Names compare without case, and values with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tags(BTreeMap<Caseless, String>);

impl Tags {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&Caseless::new(name)).map(String::as_str)
    }

    /// A name that is already there keeps its spelling.
    pub fn insert(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(Caseless::new(name), value.into());
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(&Caseless::new(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of `self` that `actual` lacks, or holds with another value.
    pub fn missing_from(&self, actual: &Self) -> Self {
        self.iter().filter(|&(name, value)| actual.get(name) != Some(value)).collect()
    }

    /// Both sets; `other` wins where they differ.
    pub fn merged(&self, other: &Self) -> Self {
        self.iter().chain(other.iter()).collect()
    }

    /// Whether Azure would accept them.
    pub fn validate(&self) -> Result<(), Error> {
        if self.len() > 50 {
            return Err(Error::Invalid(format!("{} tags are too many: Azure allows 50", self.len())));
        }
        for (name, value) in self.iter() {
            let problem = if name.is_empty() || name.chars().count() > 512 {
                "a name has 1 to 512 characters"
            } else if name.contains(|c: char| c.is_control() || r"<>%&\?/".contains(c)) {
                r"a name cannot contain < > % & \ ? / or control characters"
            } else if value.chars().count() > 256 {
                "a value has at most 256 characters"
            } else {
                continue;
            };
            let name = printable(&shortened(name, 80));
            return Err(Error::Invalid(format!("Azure does not allow the tag \"{name}\": {problem}")));
        }
        Ok(())
    }
}

impl<N: AsRef<str>, V: Into<String>> FromIterator<(N, V)> for Tags {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut tags = Self::default();
        pairs.into_iter().for_each(|(name, value)| tags.insert(name.as_ref(), value));
        tags
    }
}

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<String, String>::deserialize(deserializer)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_and_values_do_not() {
        let actual = Tags::from_iter([("Team", "a"), ("Env", "prod"), ("theirs", "x")]);
        let goal = Tags::from_iter([("team", "a"), ("env", "Prod")]);
        assert_eq!(goal.missing_from(&actual), Tags::from_iter([("env", "Prod")]));
        let merged = serde_json::to_string(&actual.merged(&goal)).unwrap();
        assert_eq!(merged, r#"{"Env":"Prod","Team":"a","theirs":"x"}"#);
    }

    #[test]
    fn azures_limits_are_checked() {
        let numbered = |count| (0..count).map(|n: u8| (n.to_string(), "é".repeat(256))).collect::<Tags>();
        assert_eq!(numbered(50).validate(), Ok(()));
        assert!(numbered(51).validate().is_err());
        for (name, value) in [("a/b", ""), ("", ""), ("a", &*"x".repeat(257)), (&*"x".repeat(513), "")] {
            assert!(Tags::from_iter([(name, value)]).validate().is_err(), "{name}");
        }
    }
}
