//! A way to an API server that can hang: its connections stay open, and nothing passes.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use refit_sandbox::{ControlPlane, User};
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub kubeconfig: PathBuf,
    hung: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig(User::Refit))?)?;
        let url = &mut config["clusters"][0]["cluster"]["server"];
        let server = url.as_str().and_then(|url| url.strip_prefix("https://"));
        let server = server.context("the kubeconfig names no server")?.to_owned();
        *url = json!(format!("https://{}", listener.local_addr()?));
        let kubeconfig = plane.folder().join("relay.conf");
        fs::write(&kubeconfig, config.to_string())?;

        let hung = CancellationToken::new();
        let signal = hung.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, server.clone(), signal.clone()));
            }
        });
        Ok(Self { kubeconfig, hung, _task: AbortOnDropHandle::new(task) })
    }

    pub fn hang(&self) {
        self.hung.cancel();
    }
}

async fn forward(mut client: TcpStream, server: String, hung: CancellationToken) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    tokio::select! {
        biased;
        () = hung.cancelled() => std::future::pending().await,
        copied = copy_bidirectional(&mut client, &mut server) => copied.map(drop),
    }
}
