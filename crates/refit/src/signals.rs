//! Ctrl-C and requests to terminate.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::watch;

static INTERRUPTED: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));
static IS_LISTENING: AtomicBool = AtomicBool::new(false);

/// Completes at the first signal. One that comes while no such future exists ends the process, as a
/// handler cannot be removed again.
pub fn interrupted() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupted = INTERRUPTED.subscribe();
    if !IS_LISTENING.swap(true, Relaxed) {
        let signal = next_signal()?;
        tokio::spawn(async {
            signal.await;
            if INTERRUPTED.send(true).is_err() {
                std::process::exit(1);
            }
        });
    }
    Ok(async move { drop(interrupted.wait_for(|it| *it).await) })
}

pub fn was_interrupted() -> bool {
    *INTERRUPTED.borrow()
}

#[cfg(unix)]
fn next_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn next_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
