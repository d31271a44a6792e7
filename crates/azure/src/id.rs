use std::fmt;
use std::str::FromStr;

use refit_protocol::{printable, shortened};
use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::caseless::Caseless;

/// More than fits in a URL that ARM accepts.
const LONGEST: usize = 2048;

/// Names a subscription, a resource group or a resource.
///
/// Azure changes the case of IDs at will, so they compare, sort and hash without it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ResourceId(Caseless);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{text}\" is not an Azure resource ID: {problem}")]
pub struct InvalidId {
    text: String,
    problem: String,
}

impl InvalidId {
    fn new(text: &str, problem: impl Into<String>) -> Self {
        Self { text: printable(&shortened(text, 400)), problem: problem.into() }
    }
}

impl ResourceId {
    pub fn of_subscription(subscription: &str) -> Result<Self, InvalidId> {
        Self::joined("/subscriptions", subscription)
    }

    pub fn of_group(subscription: &str, group: &str) -> Result<Self, InvalidId> {
        Self::joined(&format!("{}/resourceGroups", Self::of_subscription(subscription)?), group)
    }

    /// The resource called `name` directly under this one: a VM in a group, an extension of a VM.
    pub fn child(&self, kind: Kind, name: &str) -> Result<Self, InvalidId> {
        Self::joined(&self.collection(kind)?, name)
    }

    /// The path that lists this resource's children of one kind.
    pub(crate) fn collection(&self, kind: Kind) -> Result<String, InvalidId> {
        match kind.type_name().rsplit_once('/') {
            Some((parent, own)) if parent.contains('/') => {
                if self.type_name().eq_ignore_ascii_case(parent) {
                    Ok(format!("{self}/{own}"))
                } else {
                    Err(InvalidId::new(self.as_str(), format!("a {parent} is needed here")))
                }
            }
            _ => Ok(format!("{self}/providers/{}", kind.type_name())),
        }
    }

    pub(crate) fn joined(collection: &str, name: &str) -> Result<Self, InvalidId> {
        let text = format!("{collection}/{name}");
        if name.contains('/') {
            return Err(InvalidId::new(&text, "a name cannot contain a slash"));
        }
        text.parse()
    }

    /// As it was spelled.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn subscription(&self) -> &str {
        self.pairs().next().map_or("", |(_, subscription)| subscription)
    }

    pub fn resource_group(&self) -> Option<&str> {
        self.pairs().nth(1).filter(|(key, _)| key.eq_ignore_ascii_case("resourceGroups")).map(|pair| pair.1)
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.pairs().last().map_or("", |(_, name)| name)
    }

    /// What holds this one: a subnet's network, a VM's group, a group's subscription.
    pub fn parent(&self) -> Option<Self> {
        let mut pairs: Vec<_> = self.pairs().collect();
        pairs.pop();
        pairs.pop_if(|(key, _)| is_providers(key));
        let segments: Vec<_> = pairs.into_iter().flat_map(|(key, name)| [key, name]).collect();
        format!("/{}", segments.join("/")).parse().ok()
    }

    /// `None` for a type that this crate does not know.
    pub fn kind(&self) -> Option<Kind> {
        Kind::named(&self.type_name())
    }

    /// Such as `Microsoft.Compute/virtualMachines/extensions`, as this ID spells it.
    pub fn type_name(&self) -> String {
        let mut parts = vec!["Microsoft.Resources"];
        for (key, name) in self.pairs() {
            if is_providers(key) {
                parts = vec![name];
            } else {
                parts.push(key);
            }
        }
        parts.join("/")
    }

    /// `azure://` and the ID with its group in lower case, as Azure's cloud provider writes it on Nodes.
    pub fn provider_id(&self) -> String {
        let mut segments: Vec<_> = self.as_str().split('/').map(str::to_owned).collect();
        if let (Some(group), Some([key, name])) = (self.resource_group(), segments.get_mut(3..5)) {
            (*key, *name) = ("resourceGroups".to_owned(), group.to_lowercase());
        }
        format!("azure://{}", segments.join("/"))
    }

    pub fn from_provider_id(provider_id: &str) -> Result<Self, InvalidId> {
        let id = provider_id.strip_prefix("azure://");
        id.ok_or_else(|| InvalidId::new(provider_id, "a provider ID starts with azure://"))?.parse()
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut segments = self.as_str().split('/').skip(1);
        std::iter::from_fn(move || Some((segments.next()?, segments.next()?)))
    }
}

fn is_providers(key: &str) -> bool {
    key.eq_ignore_ascii_case("providers")
}

impl FromStr for ResourceId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        if text.len() > LONGEST {
            return Err(InvalidId::new(text, format!("it is longer than {LONGEST} bytes")));
        }
        let segments: Vec<_> = text.split('/').collect();
        let id = Self(Caseless::new(text));
        let below_group = id.pairs().nth(if id.resource_group().is_some() { 2 } else { 1 });
        let problem = if !matches!(segments[..], ["", root, ..] if root.eq_ignore_ascii_case("subscriptions"))
        {
            "it must start with /subscriptions/"
        } else if segments[1..].iter().any(|segment| matches!(segment.trim(), "" | "." | "..")) {
            "a name is empty or only dots"
        } else if text.contains('\\') || printable(text) != text {
            "it contains a backslash or a control character"
        } else if segments.len() % 2 == 0 || id.pairs().last().is_some_and(|(key, _)| is_providers(key)) {
            "it must end with a type and a name"
        } else if below_group.is_some_and(|(key, _)| !is_providers(key)) {
            "/providers/ must come before the type"
        } else {
            return Ok(id);
        };
        Err(InvalidId::new(text, problem))
    }
}

impl TryFrom<String> for ResourceId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl From<ResourceId> for String {
    fn from(id: ResourceId) -> Self {
        id.as_str().to_owned()
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VM: &str =
        "/subscriptions/s/resourceGroups/MC_Nodes/providers/Microsoft.Compute/virtualMachines/Vm1";

    #[test]
    fn an_id_is_built_and_taken_apart() {
        let group = ResourceId::of_group("s", "MC_Nodes").unwrap();
        let vm = group.child(Kind::VirtualMachine, "Vm1").unwrap();
        let extension = vm.child(Kind::VmExtension, "billing").unwrap();
        assert_eq!(extension.as_str(), format!("{VM}/extensions/billing"));
        assert_eq!((vm.subscription(), vm.resource_group(), vm.name()), ("s", Some("MC_Nodes"), "Vm1"));
        assert_eq!(extension.kind(), Some(Kind::VmExtension));
        assert_eq!(std::iter::successors(Some(extension), ResourceId::parent).count(), 4);
        assert_eq!(vm.parent(), Some(group.clone()));
        assert!(group.child(Kind::VmExtension, "billing").is_err());
    }

    #[test]
    fn case_is_kept_and_ignored() {
        let (vm, shouted): (ResourceId, ResourceId) =
            (VM.parse().unwrap(), VM.to_uppercase().parse().unwrap());
        assert_eq!(vm, shouted);
        assert_eq!((shouted.name(), shouted.kind()), ("VM1", Some(Kind::VirtualMachine)));
        assert_eq!(vm.provider_id(), format!("azure://{}", VM.replace("MC_Nodes", "mc_nodes")));
        assert_eq!(ResourceId::from_provider_id(&vm.provider_id()), Ok(vm));
    }

    #[test]
    fn a_name_cannot_lead_to_another_resource() {
        let group = ResourceId::of_group("s", "g").unwrap();
        for name in ["", " ", ".", "..", "a/extensions/b", "a\\..", "a\nb"] {
            assert!(group.child(Kind::VirtualMachine, name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in ["", "/", "/id/a", "subscriptions/s", "/subscriptions", "/subscriptions/s/a/b"] {
            assert!(text.parse::<ResourceId>().is_err(), "{text}");
        }
        for tail in ["/", "/extensions", "/providers/Microsoft.Resources"] {
            assert!(format!("{VM}{tail}").parse::<ResourceId>().is_err(), "{tail}");
        }
    }
}
