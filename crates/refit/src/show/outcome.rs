//! A command's last words.

use console::style;
use refit_api::conditions::Health;
use refit_api::{ClusterUpgrade, NodeUpdate, RolloutPhase};
use refit_protocol::printable;
use refit_upgrade::words::{count, some_of};

use super::{aside, coloured, line};
use crate::driver::Driver;

pub fn outcome(upgrade: &ClusterUpgrade, updates: &[NodeUpdate], driver: &Driver, cordoned: &[String]) {
    let status = upgrade.status.clone().unwrap_or_default();
    let phase = coloured(status.phase.health(), format!("{:?}:", status.phase));
    let tally = format!(
        "{} of {} at {}",
        status.upgraded,
        count(status.nodes as usize, "node"),
        upgrade.spec.version
    );
    let problems = problems(updates);
    match status.phase {
        RolloutPhase::Succeeded | RolloutPhase::Aborted => line(format_args!("\n{phase} {tally}.")),
        RolloutPhase::Halted if !problems.is_empty() => line(format_args!("\n{phase} {tally}.")),
        _ => line(format_args!("\n{phase} {}", printable(status.message()))),
    }
    if !problems.is_empty() && (status.phase != RolloutPhase::Blocked || status.problems.len() > 1) {
        line(format_args!("\n{problems}"));
    }
    if !cordoned.is_empty() {
        line(format_args!("\nStill cordoned: {}", printable(&cordoned.join(", "))));
    }
    let resume = driver.resume_command();
    match status.phase {
        RolloutPhase::Halted | RolloutPhase::Blocked => {
            line(format_args!(
                "\nFix the cause, then run `{resume}`. To change a flag, run `refit upgrade` again."
            ));
        }
        RolloutPhase::Aborted => line(format_args!("`{resume}` goes on from here.")),
        _ => {}
    }
}

/// Each distinct problem once, with the nodes that have it and the host's own words.
pub fn problems(updates: &[NodeUpdate]) -> String {
    let mut groups: Vec<(&NodeUpdate, Vec<&str>)> = Vec::new();
    for update in updates.iter().filter(|update| update.phase().health() == Health::Stalled) {
        match groups.iter_mut().find(|(first, _)| first.message() == update.message()) {
            Some((_, nodes)) => nodes.push(&update.spec.node_name),
            None => groups.push((update, vec![&update.spec.node_name])),
        }
    }
    let mut lines = Vec::new();
    for (update, nodes) in groups {
        lines.push(format!("{}: {}", style(printable(&some_of(nodes))).bold(), printable(update.message())));
        let Some(status) = &update.status else { continue };
        lines.extend(
            status.blockers.iter().skip(1).map(|blocker| format!("    {}", printable(&blocker.to_string()))),
        );
        lines.extend(status.host_log.iter().map(|text| format!("    {}", style(printable(text)).dim())));
    }
    lines.join("\n")
}

/// `cordoned` is `None` if the API server did not answer.
pub fn interruption(driver: &Driver, cordoned: Option<&[String]>, underway: &[String]) {
    let nodes = match cordoned {
        Some([]) => "No node is cordoned by Refit.".to_owned(),
        Some(nodes) => format!("Still cordoned: {}", nodes.join(", ")),
        None if underway.is_empty() => {
            "The API server does not answer; no node was being worked on.".to_owned()
        }
        None => format!("The API server does not answer. These may be cordoned: {}", underway.join(", ")),
    };
    let next = match driver {
        Driver::Other(_) => {
            "The upgrade goes on without this command; `refit pause` or `refit abort` stops it."
        }
        Driver::ThisCommand { .. } => {
            "A host that is being changed finishes or restores by itself.\n\
             Run the same command to go on, or `refit abort` to release the nodes."
        }
    };
    aside(format_args!("\nInterrupted. {}\n{next}", printable(&nodes)));
}
