use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Text that keeps its spelling, and compares without regard to case.
#[derive(Clone)]
pub(crate) struct Caseless(Arc<str>);

impl Caseless {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Resource groups and tags may be named in any alphabet.
fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

impl Ord for Caseless {
    fn cmp(&self, other: &Self) -> Ordering {
        // IDs share long prefixes, which need no folding.
        let same = self.0.bytes().zip(other.0.bytes()).take_while(|(a, b)| a == b).count();
        let start = self.0.floor_char_boundary(same);
        folded(&self.0[start..]).cmp(folded(&other.0[start..]))
    }
}

impl PartialOrd for Caseless {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Caseless {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Caseless {}

impl Hash for Caseless {
    fn hash<H: Hasher>(&self, state: &mut H) {
        folded(&self.0).collect::<String>().hash(state);
    }
}

impl fmt::Debug for Caseless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn case_is_ignored_in_every_alphabet() {
        let set = HashSet::from(["rg-Équipe", "RG-éQUIPE", "rg-èquipe", "rg-"].map(Caseless::new));
        assert_eq!(set.len(), 3);
        assert!(Caseless::new("a") < Caseless::new("B"));
        assert!(Caseless::new("è") < Caseless::new("É"));
    }
}
