//! The step that removes the agent from a host.

use refit_api::Procedure;
use refit_protocol::{Request, Step};

use super::{Host, Task, request};

pub fn task(id: &str, host: &Host, pull_secrets: &[String], delete_snapshots: bool) -> Task {
    let Host { name, role, version } = host;
    let request = request(id, Step::Clean, name, *role, version, version, &Procedure::default());
    Task {
        request: Request { delete_snapshots, ..request },
        attempt: 0,
        pull_secrets: pull_secrets.into(),
        owner: None,
    }
}
