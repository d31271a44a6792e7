//! Sends recorded requests to the simulator, and compares its replies with Azure's.

use std::collections::BTreeMap;

use refit_sandbox::azure::{Azure, CLIENT_ID, CLIENT_SECRET, Options, TENANT};
use serde_json::Value;

use super::recording::{self, Interaction, Message};

/// What the recordings touch and Refit does not.
const NOT_SIMULATED: [&str; 4] =
    ["instanceView", "loadBalancers", "publicIPAddresses", "-vmss-idossk/extensions/"];

/// The ends of the fields that Refit reads, which must have the value that Azure gave them.
const READ: [&str; 13] = [
    "/id",
    "/name",
    "/type",
    "/location",
    "/instanceId",
    "/error/code",
    "/sku/name",
    "/sku/capacity",
    "/properties/provisioningState",
    "/properties/orchestrationMode",
    "/properties/latestModelApplied",
    "/properties/hardwareProfile/vmSize",
    "/properties/storageProfile/imageReference/sku",
];

struct Session {
    azure: Azure,
    http: reqwest::Client,
    token: String,
}

impl Session {
    async fn start(options: Options) -> Self {
        let azure = Azure::start_with(options).await.unwrap();
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let authority =
            reqwest::Certificate::from_pem(&std::fs::read(azure.authority_file()).unwrap()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
        let scope = format!("{}/.default", azure.endpoint());
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", CLIENT_ID),
            ("client_secret", CLIENT_SECRET),
            ("scope", &scope),
        ];
        let reply =
            http.post(format!("{}/{TENANT}/oauth2/v2.0/token", azure.endpoint())).form(&form).send().await;
        let token =
            reply.unwrap().json::<Value>().await.unwrap()["access_token"].as_str().unwrap().to_owned();
        Self { azure, http, token }
    }

    async fn send(&self, url: &str, request: &Message) -> Message {
        let mut call = self.http.request(request.method.parse().unwrap(), url).bearer_auth(&self.token);
        if let Some(etag) = request.header("if-match") {
            call = call.header("if-match", etag);
        }
        let reply = call.body(request.body.clone()).send().await.unwrap();
        let headers = reply.headers().iter();
        let headers =
            headers.map(|(name, value)| (name.to_string(), vec![value.to_str().unwrap().to_owned()]));
        Message {
            code: reply.status().as_u16(),
            headers: headers.collect(),
            body: reply.text().await.unwrap(),
            ..Message::default()
        }
    }
}

/// Returns how many replies were compared, and how they differ.
async fn replay(interactions: &[Interaction], vm_updates_have_links: bool) -> (usize, Vec<String>) {
    let options =
        Options { throttling: true, change_case: false, vm_updates_have_links, ..Options::default() };
    let session = Session::start(options).await;
    let (mut compared, mut differences) = (0, Vec::new());
    // The simulator's polling URL for each recorded one, and the fields that requests have named.
    let (mut links, mut sent) = (BTreeMap::new(), Vec::new());

    for (number, Interaction { request, response }) in interactions.iter().enumerate() {
        let is_unfinished = response.code == 202 || response.json()["status"] == "InProgress";
        let url = match links.get(request.path()) {
            _ if NOT_SIMULATED.iter().any(|part| request.url.contains(part)) => continue,
            Some(link) if !is_unfinished => String::clone(link),
            _ if request.is_poll() => continue,
            _ => format!("{}{}", session.azure.endpoint(), request.target()),
        };
        let ours = session.send(&url, request).await;
        for name in ["location", "azure-asyncoperation"] {
            if let Some((theirs, ours)) = response.header(name).zip(ours.header(name)) {
                links.insert(
                    Message { url: theirs.into(), ..Message::default() }.path().to_owned(),
                    ours.to_owned(),
                );
            }
        }
        sent.extend(leaves(&request.json()).into_keys());
        compared += 1;
        let found = [header_differences(response, &ours), body_differences(response, &ours, &sent)].concat();
        differences.extend(found.iter().map(|difference| format!("#{number} {difference}")));
    }
    (compared, differences)
}

fn header_differences(theirs: &Message, ours: &Message) -> Vec<String> {
    let mut found = Vec::new();
    if theirs.code != ours.code {
        found.push(format!("status {} for {}", ours.code, theirs.code));
    }
    for name in ["azure-asyncoperation", "location"] {
        if theirs.header(name).is_some() != ours.header(name).is_some() {
            found.push(format!("header {name}"));
        }
    }
    // Compute's counters must match. Network's are random.
    let counter = |message: &Message| Some(message.json()["etag"].as_str()?.split('/').next()?.to_owned());
    if counter(theirs).is_some() && counter(theirs) != counter(ours) {
        found.push(format!("etag {:?} for {:?}", counter(ours), counter(theirs)));
    }
    if let Some(recorded) = theirs.header("x-ms-ratelimit-remaining-resource") {
        let policies = ours.header("x-ms-ratelimit-remaining-resource").unwrap_or("none").split(',');
        let unknown = policies.filter(|entry| !recorded.contains(entry.split(';').next().unwrap()));
        found.extend(unknown.map(|entry| format!("policy {entry}")));
    }
    found
}

fn body_differences(theirs: &Message, ours: &Message, sent: &[String]) -> Vec<String> {
    let (theirs, ours) = (leaves(&theirs.json()), leaves(&ours.json()));
    let is_read = |path: &str| READ.contains(&path.trim_start_matches("/value/0"));
    let spelled = |value: Option<&Value>| value.map(|value| value.to_string().to_lowercase());
    // An operation's name is random.
    let is_operation = theirs.contains_key("/status");
    let wrong = theirs
        .keys()
        .filter(|path| if is_operation { *path == "/status" } else { is_read(path) })
        .filter(|path| spelled(theirs.get(*path)) != spelled(ours.get(*path)))
        .map(|path| format!("{path} is {:?} for {}", ours.get(path), theirs[path]));
    // Fields that a request named come back as they were sent, and old API versions lack `etag`.
    let is_excused = |path: &str| path.ends_with("/etag") || sent.iter().any(|field| path.ends_with(field));
    let invented = ours
        .iter()
        .filter(|(path, value)| {
            theirs.get(*path).map_or(!is_excused(path), |known| {
                std::mem::discriminant(known) != std::mem::discriminant(value)
            })
        })
        .map(|(path, _)| format!("{path} is invented"));
    wrong.chain(invented).collect()
}

/// Every scalar, by its JSON pointer.
fn leaves(value: &Value) -> BTreeMap<String, Value> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Null => Vec::new(),
        scalar => return [(String::new(), scalar.clone())].into(),
    };
    let below =
        |(name, child)| leaves(child).into_iter().map(move |(path, leaf)| (format!("/{name}{path}"), leaf));
    children.into_iter().flat_map(below).collect()
}

#[tokio::test]
async fn the_simulator_answers_as_azure_did() {
    let mut differences = Vec::new();
    for (name, comparable) in [
        ("cpa-interface", 16),
        ("cpa-subnet", 19),
        ("cpa-virtualmachine", 22),
        ("cpa-virtualmachinescaleset", 20),
        ("cpa-virtualmachinescalesetvm", 23),
        ("aso-Test_Compute_VM_20220301_CRUD", 36),
        ("aso-Test_Compute_VMSS_20220301_CRUD", 29),
    ] {
        let Some(interactions) = recording::load(name) else { return };
        // Azure named an operation for a VM's update in one recording, and none in the other.
        let (compared, found) = replay(&interactions, name.starts_with("aso")).await;
        assert_eq!(compared, comparable, "{name}");
        differences.extend(found.iter().map(|difference| format!("{name} {difference}")));
    }
    // Azure accepted this NIC's deletion with 200, and another's with 202.
    assert_eq!(differences.join("\n"), "cpa-interface #10 status 202 for 200");
}
