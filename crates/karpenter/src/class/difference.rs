//! Says where a class differs from what Refit would write.

use super::conditions::brief;
use super::hash;
use super::images::short_name;
use crate::kinds::{ClassStatus, Image, NodeClass};

/// Leaves out what is only a matter of wording or timing, and what an older Karpenter never writes.
pub fn differences(class: &NodeClass, wanted: &ClassStatus) -> Vec<String> {
    let stored = &class.status;
    if stored.conditions.is_empty() {
        return vec!["it has no status, which Karpenter or --karpenter-mode=own writes".to_owned()];
    }
    let mut found = Vec::new();
    let mut compare = |what: &str, stored: Option<&str>, wanted: Option<&str>| {
        if stored != wanted {
            let (stored, wanted) = (stored.unwrap_or("none"), wanted.unwrap_or("none"));
            found.push(format!("{what}: {stored}, where Refit would write {wanted}"));
        }
    };
    compare("Kubernetes version", stored.kubernetes_version.as_deref(), wanted.kubernetes_version.as_deref());

    // The shortest description that tells them apart.
    let names: [fn(&Image) -> String; 3] =
        [|image| image.version().to_owned(), short_name, |image| image.id.to_lowercase()];
    let mut described = names.into_iter().map(|name| [stored, wanted].map(|status| images(status, name)));
    let [old, new] = described.find(|[old, new]| old != new).unwrap_or_default();
    compare("images", old.as_deref(), new.as_deref());

    if stored.local_dns_state.is_some() {
        compare("local DNS", stored.local_dns_state.as_deref(), wanted.local_dns_state.as_deref());
    }
    for new in &wanted.conditions {
        if let Some(old) =
            stored.conditions.iter().find(|old| old.type_ == new.type_ && old.status != new.status)
        {
            compare(&new.type_, Some(&brief(old)), Some(&brief(new)));
        }
    }
    if class.stamped_hash_version.as_deref() == Some(hash::VERSION) {
        compare("hash", class.stamped_hash.as_deref(), Some(&class.spec_hash));
    }
    found
}

fn images(status: &ClassStatus, name: fn(&Image) -> String) -> Option<String> {
    let mut names: Vec<_> = status.images.iter().flatten().map(name).collect();
    names.dedup();
    (!names.is_empty()).then(|| names.join(" "))
}
