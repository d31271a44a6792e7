use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Open,
    Cut,
    Hung,
}

/// A way to the API server that a test can cut or hang while every other client stays connected.
pub struct Proxy {
    kubeconfig: PathBuf,
    line: watch::Sender<Line>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub(super) fn start(listener: TcpListener, server_port: u16, kubeconfig: PathBuf) -> Self {
        let (line, state) = watch::channel(Line::Open);
        let task = tokio::spawn(async move {
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(forward(client, server_port, state.clone()));
                }
            }
        });
        Self { kubeconfig, line, _task: AbortOnDropHandle::new(task) }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Closes every connection, and each new one until [`Self::heal`].
    pub fn cut(&self) {
        self.line.send_replace(Line::Cut);
    }

    /// Keeps every connection open, and lets nothing pass until [`Self::heal`].
    pub fn hang(&self) {
        self.line.send_replace(Line::Hung);
    }

    pub fn heal(&self) {
        self.line.send_if_modified(|line| std::mem::replace(line, Line::Open) != Line::Open);
    }
}

async fn forward(mut client: TcpStream, server_port: u16, mut line: watch::Receiver<Line>) {
    if *line.borrow_and_update() == Line::Open {
        let copying = async {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
            server.set_nodelay(true)?;
            client.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut server).await
        };
        tokio::select! {
            biased;
            _ = line.changed() => {}
            _ = copying => return,
        }
    }
    let _ = line.wait_for(|line| *line != Line::Hung).await;
}
