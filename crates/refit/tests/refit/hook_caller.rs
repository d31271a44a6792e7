//! Calls the runtime extension as Cluster API does.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use refit_sandbox::wait_until;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::fleet::NAMESPACE;
use crate::program::Program;

pub const API: &str = "hooks.runtime.cluster.x-k8s.io/v1alpha1";

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key.
    pub fn issue(&self) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        [certificate.pem(), key.serialize_pem()]
    }

    /// Returns the operator's flags.
    pub fn equip(&self, folder: &Path) -> String {
        for (name, text) in ["tls.crt", "tls.key"].into_iter().zip(self.issue()) {
            fs::write(folder.join(name), text).unwrap();
        }
        format!(
            "--controllers cluster-api --webhook-bind-address 127.0.0.1:0 --webhook-cert-dir {}",
            folder.display()
        )
    }

    /// For what no HTTP client would send.
    pub async fn connect(&self, operator: &Program) -> Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone())?;
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_no_client_auth();
        let stream = TcpStream::connect(operator.address("--webhook-bind-address").await?).await?;
        Ok(TlsConnector::from(Arc::new(config)).connect("127.0.0.1".try_into()?, stream).await?)
    }

    /// One that trusts this authority alone.
    pub async fn caller(&self, operator: &Program, identity: Option<[String; 2]>) -> Result<Caller> {
        let server = format!("https://{}", operator.address("--webhook-bind-address").await?);
        let user = identity.map(|it| it.map(|pem| BASE64_STANDARD.encode(pem)));
        let user = user.map_or(
            json!({}),
            |[certificate, key]| json!({"client-certificate-data": certificate, "client-key-data": key}),
        );
        let kubeconfig: Kubeconfig = serde_json::from_value(json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": server, "certificate-authority-data": BASE64_STANDARD.encode(self.0.pem())}}],
            "users": [{"name": "it", "user": user}],
        }))?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        Ok(Caller(refit_runtime::client::connect(config)?))
    }
}

pub struct Caller(kube::Client);

impl Caller {
    /// With no Content-Type, as Cluster API does.
    pub async fn post(&self, path: &str, body: impl Into<Vec<u8>>) -> Result<Value> {
        let request = http::Request::post(format!("/{API}/{path}?timeout=10s")).body(body.into().into())?;
        Ok(serde_json::from_slice(&self.0.send(request).await?.into_body().collect_bytes().await?)?)
    }

    pub async fn update(&self, machine: &str, version: &Value) -> Result<Value> {
        let machine =
            json!({"metadata": {"namespace": NAMESPACE, "name": machine}, "spec": {"version": version}});
        let request =
            json!({"apiVersion": API, "kind": "UpdateMachineRequest", "desired": {"machine": machine}});
        self.post("updatemachine/update-machine", request.to_string()).await
    }

    /// Calls until the message has `part`, and returns the seconds to wait.
    pub async fn update_until(&self, machine: &str, version: &Value, part: &str) -> Result<u64> {
        wait_until(&format!("the answer has {part:?}"), async || {
            let answer = self.update(machine, version).await?;
            assert_eq!(answer["status"], "Success");
            ensure!(answer["message"].as_str().unwrap().contains(part), "{answer}");
            Ok(answer["retryAfterSeconds"].as_u64().unwrap())
        })
        .await
    }
}

/// An operator whose API server never answers, so that no cache is ever ready.
pub fn lonely_operator(folder: &Path, flags: &str) -> Result<(Program, std::net::TcpListener)> {
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "users": [{"name": "it", "user": {}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", silent.local_addr()?)}}],
    });
    fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
    Ok((Program::operator(&folder.join("kubeconfig"), flags), silent))
}
