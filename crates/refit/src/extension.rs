//! Refit's registration with Cluster API.

use serde_json::Value;

/// Whether an `ExtensionConfig` is that of the Refit in `namespace`, where another extension may live too.
pub fn leads_to_refit(name: &str, spec: &Value, namespace: &str) -> bool {
    let service = &spec["clientConfig"]["service"];
    match service["name"].as_str() {
        Some(service_name) => service["namespace"] == namespace && service_name.contains("refit"),
        None => name.starts_with("refit"),
    }
}
