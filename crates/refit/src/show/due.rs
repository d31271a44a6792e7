//! What hosts need, or have got, besides a version.

use std::collections::BTreeMap;

use console::style;
use refit_protocol::{Due, printable};
use refit_upgrade::words::some_of;

/// More than this is for `-o json`.
const LISTED: usize = 30;

/// A paragraph for each kind, in which each item stands once, with the nodes that have it.
pub fn details<'a>(nodes: impl Iterator<Item = (&'a str, &'a Due)> + Clone) -> Vec<String> {
    let paragraph = |title: &str, items: fn(&Due) -> Vec<String>| {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (node, due) in nodes.clone() {
            for item in items(due) {
                found.entry(item).or_default().push(node);
            }
        }
        let mut lines: Vec<_> = found
            .iter()
            .take(LISTED)
            .map(|(item, nodes)| printable(&format!("  {item} ({})", some_of(nodes))))
            .collect();
        lines.extend(
            (found.len() > LISTED).then(|| format!("  and {} more; see -o json", found.len() - LISTED)),
        );
        (!lines.is_empty()).then(|| format!("{}\n{}", style(title).bold(), lines.join("\n")))
    };
    let paragraphs = [
        paragraph("The kubelet's settings", |due| due.kubelet_settings.clone()),
        paragraph("The control plane's settings", |due| due.control_plane_settings.clone()),
        paragraph("Certificates", |due| {
            Vec::from_iter((!due.certificates.is_empty()).then(|| due.certificates.join(", ")))
        }),
        paragraph("Packages", |due| {
            let more = (due.os_updates as usize).saturating_sub(due.packages.len());
            due.packages.iter().cloned().chain((more > 0).then(|| format!("… {more} more"))).collect()
        }),
    ];
    paragraphs.into_iter().flatten().collect()
}
