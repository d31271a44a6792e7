//! Azure's long-running operations in `status`, encoded so that CAPZ and Refit can resume each other's.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use refit_azure::{Kind, Method, Operation, Polling, ResourceId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::conditions::{FalseCondition, Severity};

/// Which of CAPZ's services an operation belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    ScaleSets,
    Members,
}

/// `status.longRunningOperationStates`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operations(Vec<Entry>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    r#type: String,
    service_name: String,
    name: String,
    resource_group: String,
    data: String,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::ScaleSets => "scalesets",
            Self::Members => "scalesetvms",
        }
    }

    pub fn pending(self, method: Method) -> FalseCondition {
        let (reason, doing) = match method {
            Method::Delete => ("Deleting", "deleting"),
            Method::Patch => ("Updating", "updating"),
            _ => ("Creating", "creating or updating"),
        };
        Severity::Info.because(reason, format!("{} {doing}", self.name()))
    }

    pub fn failed(self, method: Method, error: &str) -> FalseCondition {
        let (reason, verb) = match method {
            Method::Delete => ("DeletionFailed", "delete"),
            Method::Patch => ("Failed", "update"),
            _ => ("Failed", "create or update"),
        };
        Severity::Error.because(reason, format!("{} failed to {verb}. err: {error}", self.name()))
    }

    pub fn deleted(self) -> FalseCondition {
        Severity::Info.because("Deleted", format!("{} successfully deleted", self.name()))
    }
}

impl Operations {
    /// The stored operation on `resource`, if there is one that can be decoded.
    pub fn on(&self, service: Service, resource: &ResourceId) -> Option<Operation> {
        let own = self.0.iter().filter(|entry| entry.service_name == service.name());
        own.filter_map(|entry| entry.decode(resource)).next_back()
    }

    /// Leaves `running` as the service's only operation.
    pub fn keep(&mut self, service: Service, running: Option<&Operation>) {
        if running.is_some_and(|running| self.on(service, &running.resource).as_ref() == Some(running)) {
            return;
        }
        self.0.retain(|entry| entry.service_name != service.name());
        self.0.extend(running.and_then(|running| Entry::encode(service, running)));
    }
}

impl Entry {
    fn decode(&self, resource: &ResourceId) -> Option<Operation> {
        let data: Value = serde_json::from_slice(&BASE64_URL_SAFE.decode(&self.data).ok()?).ok()?;
        let field = |name: &str| data["token"][name].as_str().filter(|text| !text.is_empty());
        let polling = match (field("asyncURL"), field("type")) {
            (Some(url), _) => Polling::Status(url.to_owned()),
            (None, Some("loc")) => Polling::Location(field("pollURL")?.to_owned()),
            _ => return None,
        };
        let method = serde_json::from_value(json!(field("method").unwrap_or(&self.r#type))).ok()?;
        let operation = Operation { method, resource: resource.clone(), polling };
        self.name.eq_ignore_ascii_case(resource.name()).then_some(operation)
    }

    /// An operation without a link needs no entry: the resource's own state tells of it.
    fn encode(service: Service, Operation { method, resource, polling }: &Operation) -> Option<Self> {
        let kind = resource.kind()?;
        let token = match polling {
            Polling::Status(url) => {
                let origin = url.split('/').take(3).collect::<Vec<_>>().join("/");
                json!({
                    "asyncURL": url,
                    "locURL": "",
                    "origURL": format!("{origin}{resource}?api-version={}", kind.api_version()),
                    "method": method,
                    "finalState": "",
                    "state": "InProgress",
                })
            }
            Polling::Location(url) => {
                json!({"type": "loc", "pollURL": url, "method": method, "state": "InProgress"})
            }
            Polling::Resource => return None,
        };
        // A PATCH is filed as a PUT. CAPZ never clears a PATCH's entry, and removes no machine while one exists.
        let (r#type, response) = match (kind, method) {
            (Kind::ScaleSetInstance, _) => ("DELETE", "VirtualMachineScaleSetVMsClientDeleteResponse"),
            (Kind::VirtualMachine, _) => ("DELETE", "VirtualMachinesClientDeleteResponse"),
            (_, Method::Delete) => ("DELETE", "VirtualMachineScaleSetsClientDeleteResponse"),
            _ => ("PUT", "VirtualMachineScaleSetsClientCreateOrUpdateResponse"),
        };
        Some(Self {
            r#type: r#type.to_owned(),
            service_name: service.name().to_owned(),
            name: resource.name().to_owned(),
            resource_group: resource.resource_group()?.to_owned(),
            data: BASE64_URL_SAFE.encode(json!({"type": response, "token": token}).to_string()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPUTE: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
    const LINK: &str = "https://arm.test/operations/1?s=~~~???";

    #[test]
    fn every_operation_is_filed_where_capz_looks_and_comes_back() {
        for (path, method, r#type, response) in [
            ("virtualMachineScaleSets/p", Method::Put, "PUT", "VirtualMachineScaleSetsClientCreateOrUpdate"),
            (
                "virtualMachineScaleSets/p",
                Method::Patch,
                "PUT",
                "VirtualMachineScaleSetsClientCreateOrUpdate",
            ),
            ("virtualMachineScaleSets/p", Method::Delete, "DELETE", "VirtualMachineScaleSetsClientDelete"),
            (
                "virtualMachineScaleSets/p/virtualMachines/3",
                Method::Delete,
                "DELETE",
                "VirtualMachineScaleSetVMsClientDelete",
            ),
            ("virtualMachines/p_3", Method::Delete, "DELETE", "VirtualMachinesClientDelete"),
        ] {
            for polling in [Polling::Status(LINK.into()), Polling::Location(LINK.into())] {
                let resource: ResourceId = format!("{COMPUTE}/{path}").parse().unwrap();
                let operation = Operation { method, resource: resource.clone(), polling };
                let mut stored = Operations::default();
                stored.keep(Service::Members, Some(&operation));
                let entry = &stored.0[0];
                let data: Value =
                    serde_json::from_slice(&BASE64_URL_SAFE.decode(&entry.data).unwrap()).unwrap();
                assert_eq!((&*entry.r#type, &data["type"]), (r#type, &json!(format!("{response}Response"))));
                assert_eq!(stored.on(Service::Members, &resource), Some(operation));
            }
        }
    }

    #[test]
    fn undecodable_data_is_cleared_and_other_services_are_left() {
        let entry = |service| json!({"type": "PUT", "serviceName": service, "name": "p", "data": "!"});
        let mut stored: Operations =
            serde_json::from_value(json!([entry("scalesets"), entry("roleassignments")])).unwrap();
        let set = format!("{COMPUTE}/virtualMachineScaleSets/p").parse().unwrap();
        assert_eq!(stored.on(Service::ScaleSets, &set), None);
        stored.keep(Service::ScaleSets, None);
        assert_eq!(stored.0.iter().map(|entry| &entry.service_name).collect::<Vec<_>>(), ["roleassignments"]);
    }
}
