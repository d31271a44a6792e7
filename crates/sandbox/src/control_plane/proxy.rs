use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// A way to the API server that a test can cut while every other client stays connected.
pub struct Proxy {
    kubeconfig: PathBuf,
    is_cut: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub(super) fn start(listener: TcpListener, server_port: u16, kubeconfig: PathBuf) -> Self {
        let (is_cut, state) = watch::channel(false);
        let task = tokio::spawn(async move {
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward(client, server_port, state.clone()));
                }
            }
        });
        Self { kubeconfig, is_cut, _task: AbortOnDropHandle::new(task) }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Closes every connection, and each new one until [`Self::heal`].
    pub fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    pub fn heal(&self) {
        self.is_cut.send_if_modified(std::mem::take);
    }
}

async fn forward(mut client: TcpStream, server_port: u16, mut is_cut: watch::Receiver<bool>) {
    if *is_cut.borrow_and_update() {
        return;
    }
    let copying = async {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await
    };
    tokio::select! {
        biased;
        _ = is_cut.changed() => {}
        _ = copying => {}
    }
}
