use refit_azure::{Kind, ResourceId};

use crate::settings::{ClassSettings, id_of};

/// The subnet that a class's nodes join, or why they cannot.
pub fn choose(settings: &ClassSettings, named: Option<&str>) -> Result<ResourceId, String> {
    let Some(named) = named else { return Ok(settings.subnet.clone()) };
    let subnet = id_of(Kind::Subnet.type_name(), named)?;
    if subnet == settings.subnet {
        Ok(subnet)
    } else if subnet.parent() != settings.subnet.parent() {
        Err(format!("{subnet} is outside the cluster's virtual network"))
    } else if is_managed_by_aks(settings) {
        Err(format!(
            "{subnet} cannot be used: in a network that AKS manages, nodes join the cluster's subnet"
        ))
    } else {
        Ok(subnet)
    }
}

/// AKS marks its own network in no way but by its names.
fn is_managed_by_aks(ClassSettings { subnet, node_group, .. }: &ClassSettings) -> bool {
    let network = subnet.parent().map(|network| network.name().to_ascii_lowercase()).unwrap_or_default();
    let serial = network.strip_prefix("aks-vnet-").unwrap_or_default();
    serial.len() == 8
        && serial.bytes().all(|byte| byte.is_ascii_digit())
        && subnet.name().eq_ignore_ascii_case("aks-subnet")
        && subnet.resource_group().map(str::to_lowercase) == Some(node_group.name().to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{settings, subnet};

    fn allows(cluster_subnet: &str, named: &str) -> bool {
        let settings = settings(&[("VNET_SUBNET_ID", cluster_subnet)]).classes.unwrap();
        choose(&settings, Some(named)).is_ok()
    }

    #[test]
    fn another_subnet_must_share_the_network_in_any_letter_case() {
        let cluster = subnet("net", "own", "a");
        assert!(allows(&cluster, &subnet("NET", "Own", "b")));
        assert!(!allows(&cluster, &subnet("net", "other", "b")));
        assert!(!allows(&cluster, &subnet("other", "own", "b")));
        assert!(!allows(&cluster, &subnet("net", "own", "b").replace("/sub/", "/other/")));
    }

    #[test]
    fn a_network_that_aks_manages_offers_only_the_clusters_subnet() {
        let managed = subnet("nodes", "aks-vnet-12345678", "aks-subnet");
        assert!(allows(&managed, &managed.to_uppercase()));
        assert!(!allows(&managed, &subnet("nodes", "aks-vnet-12345678", "b")));
        for (group, network, name) in [
            ("net", "aks-vnet-12345678", "aks-subnet"),
            ("nodes", "aks-vnet-1234567", "aks-subnet"),
            ("nodes", "aks-vnet-1234567x", "aks-subnet"),
            ("nodes", "aks-vnet-12345678", "a"),
        ] {
            assert!(
                allows(&subnet(group, network, name), &subnet(group, network, "b")),
                "{group} {network} {name}"
            );
        }
    }

    #[test]
    fn what_is_no_subnet_is_refused() {
        let cluster = subnet("net", "own", "a");
        for named in ["", "a", cluster.trim_end_matches("/subnets/a"), &format!("{cluster}/../b")] {
            assert!(!allows(&cluster, named), "{named}");
        }
    }
}
