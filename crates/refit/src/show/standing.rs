//! Where the cluster stands.

use console::style;
use refit_api::conditions::Health;
use refit_protocol::{Version, printable};
use refit_upgrade::words::{count, some_of};

use super::{Size, coloured, line, table, wrap};
use crate::commands::standing::Standing;

pub fn standing(cluster: &str, standing: &Standing) {
    let rows = standing.components.iter().map(|it| [it.name.into(), it.version.clone(), some_of(&it.nodes)]);
    let parts = [
        format!("Cluster:  {}", printable(cluster)),
        table(["COMPONENT", "VERSION", "ON"], rows),
        releases(standing).join("\n"),
    ];
    let hosts = match &standing.hosts {
        Some(hosts) => super::due::of_hosts(hosts),
        None => vec![
            "--check-hosts adds what is due on the hosts: updates, reboots, settings and certificates."
                .into(),
        ],
    };
    line([&parts[..], &hosts, &[next(standing)]].concat().join("\n\n"));
}

fn releases(
    Standing { server_version, support, source, patch, latest, unasked, .. }: &Standing,
) -> Vec<String> {
    let width = Size::of_output().width;
    let head = coloured(if support.supported { Health::Ready } else { Health::Stalled }, "Support:");
    let mut lines = wrap(&format!("{head}  "), &support.message, width);
    let is_newer = |release: &&Version| server_version.is_older_than(release);
    let patch = patch.as_ref().filter(is_newer).filter(|&it| Some(it) != latest.as_ref());
    let newer = match (latest.as_ref().filter(is_newer), unasked) {
        (_, Some(why)) => format!("not known: {why}"),
        (Some(latest), None) => {
            let ahead = match usize::try_from(server_version.minors_behind(latest)).unwrap_or(usize::MAX) {
                0 => "a patch".to_owned(),
                minors => format!("{} ahead", count(minors, "minor version")),
            };
            let patch = patch.map(|it| format!("{it} (a patch) and ")).unwrap_or_default();
            format!("{patch}{latest} (the latest, {ahead})")
        }
        (None, None) => patch.map_or("none".into(), |it| format!("{it} (a patch)")),
    };
    lines.extend(wrap("Newer:    ", &printable(&newer), width));
    lines.extend(wrap("Source:   ", &printable(&source.to_string()), width));
    lines
}

fn next(standing: &Standing) -> String {
    if standing.next.is_empty() {
        return "Every node has the newest release that the source offers.".into();
    }
    let commands = standing.next.iter().map(|it| it.command.len()).max().unwrap_or(0);
    let mut lines = vec![style("Next").bold().to_string()];
    for advice in &standing.next {
        let head = format!("  {:commands$}  ", printable(&advice.command));
        lines.extend(wrap(&head, &printable(&advice.purpose), Size::of_output().width));
    }
    lines.join("\n")
}
