//! Cordons that outlive their upgrade.

use refit_protocol::printable;

use super::{aside, line, warning};

pub fn stranded(nodes: &[String]) {
    if !nodes.is_empty() {
        line(format_args!(
            "\nStill cordoned for an upgrade that was deleted: {}\nRun `refit abort` to uncordon.",
            printable(&nodes.join(", "))
        ));
    }
}

pub fn stranded_unready(nodes: &[String]) {
    if !nodes.is_empty() {
        warning(&format!(
            "NotReady, and still cordoned for an upgrade that was deleted: {}. Repair each, then run `refit abort`.",
            nodes.join(", ")
        ));
    }
}

/// `beside_data` keeps standard output free for `-o`.
pub fn released(uncordoned: &[String], beside_data: bool) {
    let text = match uncordoned {
        [] => "\nNothing is left of the deleted upgrade.\n".to_owned(),
        nodes => format!(
            "\nUncordoned {}. Nothing is left of the deleted upgrade.\n",
            printable(&nodes.join(", "))
        ),
    };
    (if beside_data { aside } else { line })(text);
}

/// `cordoned` is `None` if the API server did not answer.
pub fn deletion(name: &str, cordoned: Option<&[String]>) -> String {
    let nodes = match cordoned {
        Some([]) => "No node is cordoned by Refit.".to_owned(),
        Some(nodes) => format!(
            "Still cordoned: {}. See `refit status`; `refit abort` uncordons sound nodes.",
            nodes.join(", ")
        ),
        None => "Nodes may still be cordoned; run `refit abort` to release them.".to_owned(),
    };
    format!("the ClusterUpgrade {name} was deleted before it had finished. {nodes}")
}
