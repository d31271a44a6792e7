//! Who may go down now. A shared budget cannot be decided node by node, so it is decided only here.
//!
//! Every trigger describes its work as a [`Run`] and asks a [`Round`]. The round's answer is one conditional
//! write to the cluster's Admission, so two rounds that saw the same free slot cannot both give it away.

mod blockers;
mod budgets;
mod canary;
mod control_planes;
mod forecast;
mod hold;
mod node_budget;
mod pdb_load;
mod picker;
mod record;
mod risks;
mod round;
mod scheduler_model;
mod spread;
mod sweep;
mod topology;
mod workers;

#[cfg(test)]
mod forecast_tests;
#[cfg(test)]
mod tests;

pub use forecast::{preview, preview_machines};
pub use hold::{Halt, Hold, wait_for_nodes};
pub use record::forget_cluster;
pub use round::{Round, Run, on_the_way};
