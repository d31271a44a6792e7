//! Whether Refit can sign in to Azure.

use refit_runtime::{Cached, Key};
use refit_upgrade::words::count;

use super::{Verdict, or_ok};
use crate::args::Controllers;
use crate::doctor::Finding;
use crate::doctor::facts::{AzureTrial, Facts, Object};
use crate::doctor::manager::Manager;

const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
const CREDENTIALS: [&str; 4] =
    [TOKEN_FILE, "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_TOKEN_CREDENTIALS"];

/// The operators that run these controllers and surely have none of the variables.
fn lacking<'a>(
    facts: &'a Facts,
    controllers: Controllers,
    variables: &'a [&str],
) -> impl Iterator<Item = &'a Manager> {
    facts.operators().filter(move |it| {
        it.controllers().contains(&controllers)
            && !it.has_hidden_variables
            && !variables.iter().any(|name| it.variables.contains_key(*name))
    })
}

#[expect(clippy::unnecessary_wraps, reason = "every check has this form")]
pub fn karpenter(facts: &Facts) -> Verdict<'_> {
    let unequipped = lacking(facts, Controllers::Karpenter, &CREDENTIALS).map(|it| {
        Finding::failure(
            format!("{} has no Azure credential", it.key),
            "set the chart's azure.workloadIdentity",
        )
    });
    let trial = match &facts.azure {
        AzureTrial::NotNeeded => return Ok(Vec::new()),
        AzureTrial::Read { group } => {
            Finding::ok(format!("this shell's credential lists the VMs of {group}"))
        }
        AzureTrial::Failed(cause) => {
            Finding::failure(cause, "check the credential, and that it has a role on the node resource group")
        }
        // An operator has variables of its own.
        AzureTrial::Unconfigured(cause) => Finding::failure(
            format!("no sign-in was tried: {cause}"),
            "give this command an Azure credential, and any setting that Karpenter's Deployment does not show",
        )
        .only_a_warning_if(facts.has_operator()),
    };
    Ok(unequipped.chain([trial]).collect())
}

/// The Secret that holds an AzureClusterIdentity's proof, if its type has one.
pub fn secret_of(identity: &Cached<Object>) -> Option<Key> {
    let text = |path| identity.spec.pointer(path)?.as_str().filter(|text| !text.is_empty());
    let has_one = text("/type")?.contains("ServicePrincipal") && text("/certPath").is_none();
    let namespace = text("/clientSecret/namespace").unwrap_or(&identity.id.key.namespace);
    text("/clientSecret/name").filter(|_| has_one).map(|name| Key::new(namespace, name))
}

/// Signs in with none of them: each is a tenant's credential, and some work only in the operator's pod.
pub fn identities(facts: &Facts) -> Verdict<'_> {
    if !facts.runs(Controllers::ScaleSetPools) {
        return Ok(Vec::new());
    }
    let (identities, missing, mut findings) =
        (facts.identities.get()?, facts.missing_secrets.get()?, Vec::new());
    for identity in identities {
        let name = format!("the AzureClusterIdentity {}", identity.id.key);
        if let Some(secret) = secret_of(identity).filter(|key| missing.contains(&key.to_string())) {
            let message = format!("{name} names the Secret {secret}, which does not exist");
            findings.push(Finding::failure(message, "create it, with the key clientSecret"));
        }
        if identity.spec["allowedNamespaces"].is_null() {
            let message = format!("{name} has no allowedNamespaces, so no pool may use it");
            findings.push(Finding::warning(message, "list the namespaces; {} allows all"));
        }
        let tokenless = lacking(facts, Controllers::ScaleSetPools, &[TOKEN_FILE]).next();
        if let Some(operator) = tokenless.filter(|_| identity.spec["type"] == "WorkloadIdentity") {
            findings.push(Finding::warning(
                format!("{name} needs a federated token, and {} names none", operator.key),
                "set the chart's azure.workloadIdentity, and let the identity trust Refit's service account",
            ));
        }
    }
    let complete = format!(
        "{} seen, with nothing missing; none was used to sign in",
        count(identities.len(), "credential")
    );
    Ok(or_ok(findings, complete))
}
