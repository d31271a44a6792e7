//! Whether Refit itself can run.

use std::collections::BTreeMap;

use refit_api::names::POD_SECURITY;
use refit_upgrade::words::{count, some_of};

use super::{Verdict, or_ok};
use crate::args::Controllers;
use crate::doctor::Finding;
use crate::doctor::facts::{Account, Facts};
use crate::doctor::manager::Manager;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn operator(facts: &Facts) -> Verdict<'_> {
    facts.managers.get()?;
    if !facts.has_operator() {
        let message = format!("none is installed in {}", facts.namespace);
        return Ok(vec![if facts.controllers == [Controllers::Upgrade] {
            Finding::ok(format!("{message}, so `refit upgrade` runs the controllers itself"))
        } else {
            Finding::warning(message, "install the chart, or name its namespace with -n")
        }]);
    }
    let judge = |it: &Manager| {
        let message = format!(
            "{} has {} of {} available",
            it.key,
            it.available,
            count(it.wanted.max(0).unsigned_abs() as usize, "replica")
        );
        match it.available {
            0 if it.wanted == 0 => {
                Finding::failure(message, format!("run `{} --replicas=2`", it.kubectl("scale")))
            }
            available if available < it.wanted => {
                Finding::failure(message, format!("see why with `{}`", it.kubectl("logs")))
                    .only_a_warning_if(available > 0)
            }
            _ => Finding::ok(message),
        }
    };
    Ok(facts.operators().map(judge).collect())
}

pub fn rights(facts: &Facts) -> Verdict<'_> {
    let judge = |Account { service_account, lacks }: &Account| match (service_account, lacks.is_empty()) {
        (None, true) => Finding::ok("you may do all that these controllers do"),
        (None, false) => Finding::failure(
            format!("you may not {}", some_of(lacks)),
            "use a --context with cluster-admin rights",
        ),
        (Some(name), true) => {
            Finding::ok(format!("the service account {name} may do all that its controllers do"))
        }
        (Some(name), false) => Finding::failure(
            format!("the service account {name} may not {}", some_of(lacks)),
            "upgrade the chart with these `controllers`, or grant what docs/reference/rights.md lists",
        ),
    };
    Ok(facts.accounts.get()?.iter().map(judge).collect())
}

/// Only for this cluster's nodes. In a workload cluster Refit makes the namespace itself.
pub fn pod_security(facts: &Facts) -> Verdict<'_> {
    if !facts.runs(Controllers::Upgrade) {
        return Ok(Vec::new());
    }
    let name = &facts.namespace;
    let Some(namespace) = facts.namespaces.get()?.iter().find(|it| it.name() == name) else {
        return Ok(vec![match facts.agent_refusal.get()? {
            None => Finding::ok(format!("the namespace {name} will be made with privileged pods allowed")),
            Some(cause) => Finding::failure(
                format!("the agent's privileged pod would be refused: {cause}"),
                format!(
                    "exempt the namespace {name} from what refuses it; once that namespace exists, this tries there"
                ),
            ),
        }]);
    };
    let relabel = format!("run `kubectl label --overwrite namespace {name} {POD_SECURITY}=privileged`");
    if let Some(level) = namespace.metadata.label(POD_SECURITY).filter(|level| *level != "privileged") {
        let message = format!("the namespace {name} allows only {level} pods, and the agent is privileged");
        return Ok(vec![Finding::failure(message, relabel)]);
    }
    Ok(vec![match facts.agent_refusal.get()? {
        None => Finding::ok(format!("a privileged pod would be admitted to {name}")),
        Some(cause) => Finding::failure(
            format!("a privileged pod would be refused: {cause}"),
            if cause.contains("PodSecurity") {
                relabel
            } else {
                format!("exempt the namespace {name} from what refuses it")
            },
        ),
    }])
}

pub fn agent_image(facts: &Facts) -> Verdict<'_> {
    if !facts.upgrades_nodes() {
        return Ok(Vec::new());
    }
    let Some(image) = &facts.agent_image else {
        return carried_agent(facts);
    };
    let (name, pinned) = image.split_once('@').map_or((&**image, false), |(name, _)| (name, true));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let release = tag
        .map(|tag| tag.trim_start_matches('v'))
        .filter(|it| it.starts_with(char::is_numeric) && it.contains('.'));
    let mut findings = Vec::new();
    if !pinned && tag.is_none_or(|tag| tag == "latest") {
        let message =
            format!("{image} can change in the middle of an upgrade, and it runs as root on every node");
        findings.push(Finding::warning(message, "name a version or a digest"));
    } else if let Some(release) =
        release.filter(|it| it.split(['-', '+']).next() != VERSION.split('-').next())
    {
        let message = format!("{image} seems to be Refit {release}, and this is {VERSION}");
        findings.push(Finding::warning(
            message,
            "use the same release for the command, the operator and the agent",
        ));
    }
    let traces = facts.image.get()?;
    findings.push(match (&traces.pull_failure, traces.nodes_that_have_it) {
        (Some(cause), _) => Finding::failure(
            format!("a kubelet cannot pull {image}: {cause}"),
            "correct the name, or push the image where the nodes can pull it",
        ),
        (None, 0) => Finding::warning(
            format!("no node here lists {image}, so it is not known whether it can be pulled"),
            "`refit plan --to VERSION --check-hosts` runs it on every node of this cluster",
        ),
        (None, nodes) => Finding::ok(format!("{image} is on {} here", count(nodes, "node"))),
    });
    Ok(findings)
}

/// With no image, a command brings the agent itself. An operator cannot.
fn carried_agent(facts: &Facts) -> Verdict<'_> {
    const BUILD: &str =
        "build one with `make image`, push it where the nodes can pull it, and pass --agent-image";
    let Some(carried) = facts.carried.as_ref().filter(|_| !facts.has_operator()) else {
        let message = if facts.has_operator() {
            "the operator names no image for the agent"
        } else {
            "this build of refit carries no agent, and no image is named"
        };
        return Ok(vec![Finding::failure(message, BUILD).only_a_warning_if(!facts.has_operator())]);
    };
    let mut unreached = BTreeMap::<_, Vec<_>>::new();
    for node in facts.nodes.get()?.iter().filter(|node| node.unfit.is_none()) {
        if let Some(refusal) = carried.refusal(&node.architecture) {
            unreached.entry(refusal).or_default().push(node.name());
        }
    }
    let findings = unreached
        .into_iter()
        .map(|(fix, nodes)| Finding::failure(format!("no agent suits {}", some_of(nodes)), fix));
    Ok(or_ok(
        findings.collect(),
        "none is needed: refit brings its agent to the nodes through the API server",
    ))
}
