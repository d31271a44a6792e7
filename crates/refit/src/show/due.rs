//! What hosts need, or have got, besides a version.

use std::collections::BTreeMap;

use console::style;
use jiff::Timestamp;
use refit_protocol::{Due, printable};
use refit_runtime::clock;
use refit_upgrade::words::{count, some_of};

use super::table;
use crate::commands::due::Hosts;

/// More than this is for `-o json`.
const LISTED: usize = 30;

/// Hosts that need the same share a row.
pub fn of_hosts(Hosts { due, notes }: &Hosts) -> Vec<String> {
    let days_left = |due: &Due| {
        let end: Timestamp = due.certificates_expire_at.as_ref()?.parse().ok()?;
        let days = usize::try_from(clock::now().duration_until(end).as_secs().div_euclid(86_400));
        Some(days.map_or("expired".into(), |days| format!("{} left", count(days, "day"))))
    };
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for (node, due) in due {
        let needs = if due.is_nothing() { "nothing".into() } else { due.summary().join(", ") };
        rows.entry((due.is_nothing(), needs, days_left(due).unwrap_or("-".into()))).or_default().push(node);
    }
    let rows = rows.into_iter().map(|((_, needs, days), nodes)| [some_of(nodes), needs, days]);
    let mut parts = vec![table(["NODES", "DUE", "CERTIFICATES"], rows)];
    parts.extend(details(due.iter().map(|(node, due)| (&**node, due))));
    parts.extend(paragraph("Notes", notes.iter().map(|note| (&*note.node, note.message.clone()))));
    parts
}

/// Each item stands once, with the nodes that have it.
fn paragraph<'a>(title: &str, items: impl Iterator<Item = (&'a str, String)>) -> Option<String> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (node, item) in items {
        found.entry(item).or_default().push(node);
    }
    let line = |(item, nodes): (&String, &Vec<&str>)| printable(&format!("  {item} ({})", some_of(nodes)));
    let mut lines: Vec<_> = found.iter().take(LISTED).map(line).collect();
    lines.extend((found.len() > LISTED).then(|| format!("  and {} more; see -o json", found.len() - LISTED)));
    (!lines.is_empty()).then(|| format!("{}\n{}", style(title).bold(), lines.join("\n")))
}

/// A paragraph for each kind.
pub fn details<'a>(nodes: impl Iterator<Item = (&'a str, &'a Due)>) -> Vec<String> {
    let nodes: Vec<_> = nodes.collect();
    let paragraph = |title: &str, items: fn(&Due) -> Vec<String>| {
        paragraph(
            title,
            nodes.iter().flat_map(|&(node, due)| items(due).into_iter().map(move |item| (node, item))),
        )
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
