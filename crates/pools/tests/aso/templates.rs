use std::fs;

use anyhow::Result;
use refit_sandbox::upstream;
use serde_json::{Value, json};

use crate::bed::{AGENT_POOL, ASO_CLUSTER, Bed, CONTROL_PLANE, POOL};

const VARIABLES: [(&str, &str); 6] = [
    ("${CLUSTER_NAME}", "aks"),
    ("${ASO_CREDENTIAL_SECRET_NAME}", "aso-credential"),
    ("${AZURE_LOCATION}", "westus"),
    ("${AZURE_NODE_MACHINE_TYPE}", "Standard_D2s_v5"),
    ("${KUBERNETES_VERSION}", "v1.33.4"),
    ("${WORKER_MACHINE_COUNT:=2}", "2"),
];

pub async fn capz_templates_become_ready(bed: &Bed) -> Result<()> {
    let Some(upstream) = upstream() else {
        refit_sandbox::skip("REFIT_UPSTREAM does not name the folder that holds CAPZ's templates");
        return Ok(());
    };
    let template = fs::read_to_string(upstream.join("manifests/cluster-template-aks-aso.yaml"))?;
    let text = VARIABLES.iter().fold(template, |text, (variable, value)| text.replace(variable, value));
    let space = bed.namespace("default").await?;
    for document in text.split("\n---\n") {
        let object: Value = serde_saphyr::from_str(document)?;
        space.create(object["kind"].as_str().unwrap(), object.clone()).await?;
    }

    for pool in ["pool0", "pool1"] {
        space.join(pool, 0).await?;
        space.join(pool, 1).await?;
        let name = format!("aks-{pool}");
        space.play_until(POOL, &name, "/status/ready", json!(true)).await?;
        let ids = json!([space.provider_id(pool, 0), space.provider_id(pool, 1)]);
        space.play_until(POOL, &name, "/spec/providerIDList", ids).await?;
        let spec = &space.get(AGENT_POOL, &name).await?["spec"];
        assert_eq!([&spec["count"], &spec["orchestratorVersion"]], [&json!(2), &json!("1.33.4")]);
    }
    for kind in [CONTROL_PLANE, ASO_CLUSTER] {
        space.play_until(kind, "aks", "/status/ready", json!(true)).await?;
    }
    Ok(())
}
