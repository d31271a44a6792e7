//! The one Resource Graph query by which Karpenter lists its VMs and NICs.

use serde_json::json;

use super::cloud::{Cloud, unsupported};
use super::group_id;
use super::message::{Outcome, Reply, Request};

pub(super) const PATH: &str = "/providers/Microsoft.ResourceGraph/resources";

impl Cloud {
    /// Its texts are a type, a group, a tag that must be there and one that must not.
    pub fn query_graph(&self, request: &Request) -> Outcome {
        let query = request.body["query"].as_str().unwrap_or_default();
        let [kind, group, with, without] = query.split('"').skip(1).step_by(2).collect::<Vec<_>>()[..] else {
            return Err(unsupported(request));
        };
        let all = self.store.children(&format!("{}/providers/{kind}", group_id(group)));
        let found = all.filter(|it| it.body["tags"][with].is_string() && it.body["tags"][without].is_null());
        let data: Vec<_> = found.map(|resource| self.whole(resource)).collect();
        let count = data.len();
        Ok(Reply::json(
            200,
            &json!({"totalRecords": count, "count": count, "resultTruncated": "false", "data": data}),
        ))
    }
}
