use anyhow::{Context, Result};
use tokio::net::TcpListener;

use crate::args::BindAddress;

pub async fn listen(BindAddress(address): BindAddress, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    tracing::info!(address = %listener.local_addr()?, flag, "listening");
    Ok(Some(listener))
}
