use refit_azure::model::VirtualMachine;
use refit_azure::{Client, Cloud, Connector, Credential, Error, Reason, Secret};
use refit_sandbox::azure::{Azure, CLIENT_ID, CLIENT_SECRET, Effect, FEDERATED_TOKEN, Fault, TENANT};
use serde_json::json;

use crate::world::{World, connect, reply, variables};

async fn list(world: &World, client: &Client) -> Result<usize, Error> {
    Ok(client.list::<VirtualMachine>(&world.group).await?.len())
}

fn with_certificate(world: &World, pem: &str) -> Result<Client, Error> {
    let cloud = Cloud::custom(&world.azure.endpoint(), &world.azure.endpoint(), None)?;
    let credential =
        Credential::Certificate { tenant_id: TENANT.into(), client_id: "c".into(), pem: Secret::new(pem) };
    Connector::new(&variables(&world.azure, &[]))?.connect(&cloud, &credential)
}

#[tokio::test]
async fn each_credential_signs_in_once() {
    let world = World::new().await;
    let certificate = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&certificate, world.azure.issue_certificate().unwrap()).unwrap();
    let path = certificate.path().to_str().unwrap();
    let no_secret = ("AZURE_CLIENT_SECRET", "");
    let no_token = ("AZURE_FEDERATED_TOKEN_FILE", "");

    for (name, changes) in [
        ("secret", vec![no_token]),
        ("workload", vec![no_secret]),
        ("certificate", vec![no_secret, no_token, ("AZURE_CLIENT_CERTIFICATE_PATH", path)]),
        ("managed", vec![no_secret, no_token, ("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")]),
    ] {
        let client = connect(&world.azure, &[changes, vec![("AZURE_CLIENT_ID", name)]].concat()).unwrap();
        let before = world.azure.tokens_issued();
        assert_eq!(tokio::join!(list(&world, &client), list(&world, &client)), (Ok(0), Ok(0)), "{name}");
        assert_eq!(world.azure.tokens_issued(), before + 1, "{name}");
        assert_eq!(world.azure.requests().pop().unwrap().principal.as_deref(), Some(name));
    }
}

#[tokio::test]
async fn a_certificate_is_found_by_its_key_and_must_be_known() {
    let world = World::new().await;
    let (own, foreign) = (
        world.azure.issue_certificate().unwrap(),
        Azure::start().await.unwrap().issue_certificate().unwrap(),
    );
    let key_start = |pem: &str| pem.find("-----BEGIN PRIVATE").unwrap();
    let other_certificate = &foreign[..key_start(&foreign)];

    assert_eq!(
        list(&world, &with_certificate(&world, &format!("{other_certificate}{own}")).unwrap()).await,
        Ok(0)
    );
    let unknown = list(&world, &with_certificate(&world, &foreign).unwrap()).await.unwrap_err();
    assert!(unknown.to_string().contains("AADSTS700027"), "{unknown}");
    for (pem, problem) in [
        (other_certificate.to_owned(), "has no usable key"),
        (format!("{other_certificate}{}", &own[key_start(&own)..]), "does not match its key"),
    ] {
        assert!(with_certificate(&world, &pem).unwrap_err().to_string().contains(problem));
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_once() {
    let world = World::new().await;
    world.vms().await.unwrap();
    world.azure.expire_tokens();
    world.vms().await.unwrap();
    assert_eq!((world.statuses(), world.azure.tokens_issued()), (vec![200, 401, 200], 2));

    let always = world.azure.inject(Fault::new("GET", "", Effect::refuse(401, "InvalidAuthenticationToken")));
    assert_eq!((world.vms().await.unwrap_err().reason(), always.hits()), (Reason::Denied, 2));
}

#[tokio::test]
async fn a_token_for_aks_is_handed_out_and_opens_nothing_in_arm() {
    let world = World::new().await;
    let variables = variables(&world.azure, &[]);
    let cloud = world.client.cloud().clone().with_audience("6dae42f8-4368-4678-94ff-3960e28e3630");
    let client = Connector::new(&variables)
        .unwrap()
        .connect(&cloud, &Credential::from_variables(&variables).unwrap())
        .unwrap();

    let asked = jiff::Timestamp::now().as_second();
    let (token, expires) = client.access_token().await.unwrap();
    assert!((asked..=jiff::Timestamp::now().as_second()).contains(&(expires.as_second() - 3599)));
    assert_eq!(client.access_token().await, Ok((token, expires)));
    assert_eq!(list(&world, &client).await.unwrap_err().reason(), Reason::Denied);
}

#[tokio::test]
async fn a_wrong_secret_is_named_and_not_shown() {
    let world = World::new().await;
    let client = connect(&world.azure, &[("AZURE_CLIENT_SECRET", "hunter2")]).unwrap();
    let error = list(&world, &client).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot sign in to Azure: ClientSecretCredential authentication failed. AADSTS7000215: The client secret is wrong."
    );
    assert!(!format!("{client:?} {error:?}").contains("hunter2"));
    assert!(world.azure.requests().is_empty());
}

#[tokio::test]
async fn secrets_that_a_server_echoes_stay_out_of_errors() {
    let world = World::new().await;
    let workload = connect(&world.azure, &[("AZURE_CLIENT_SECRET", "")]).unwrap();
    for (client, method, secret) in [
        (&world.client, "POST", CLIENT_SECRET),
        (&workload, "POST", FEDERATED_TOKEN),
        (&world.client, "GET", "sandbox-access-token-0"),
    ] {
        let echo = format!("you sent {secret}");
        world.once(method, "", reply(400, &[], json!({"error_description": echo, "message": echo})));
        let error = format!("{:?}", list(&world, client).await.unwrap_err());
        assert!(error.contains("you sent (hidden)") && !error.contains(secret), "{error}");
    }
    assert!(!format!("{:?}", variables(&world.azure, &[])).contains(CLIENT_ID));
}

#[tokio::test]
async fn a_secret_does_not_follow_a_redirect() {
    let world = World::new().await;
    let elsewhere = format!("{}/elsewhere", world.azure.endpoint());
    world.once("POST", "/token", reply(307, &[("location", &elsewhere)], ""));
    assert!(matches!(world.vms().await, Err(Error::SignIn(_))));
    assert!(world.azure.requests().is_empty());
}

#[tokio::test]
async fn an_untrusted_server_gets_nothing() {
    let (world, other) = (World::new().await, Azure::start().await.unwrap());
    let client =
        connect(&world.azure, &[("SSL_CERT_FILE", other.authority_file().to_str().unwrap())]).unwrap();
    let error = list(&world, &client).await.unwrap_err().to_string();
    assert!(error.contains("invalid peer certificate"), "{error}");
    assert_eq!(world.azure.tokens_issued(), 0);
}

#[tokio::test]
async fn bad_settings_are_refused_before_any_request() {
    let azure = Azure::start().await.unwrap();
    for (name, value, advice) in [
        ("SSL_CERT_FILE", "/no/such/file", "cannot read SSL_CERT_FILE (/no/such/file)"),
        ("AZURE_CLIENT_CERTIFICATE_PATH", "/no/such/file", "cannot read AZURE_CLIENT_CERTIFICATE_PATH"),
        ("AZURE_FEDERATED_TOKEN_FILE", "/no/such/file", "federated token from file /no/such/file"),
        ("AZURE_TENANT_ID", "a/b", "invalid tenant ID"),
        ("AZURE_AUTHORITY_HOST", "http://127.0.0.1:1", "must have the form https://HOST"),
        ("REFIT_AZURE_PACING", "no", "must be on or off"),
    ] {
        let error = connect(&azure, &[("AZURE_CLIENT_SECRET", ""), (name, value)]).unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(advice)), "{error}");
    }
}
