//! Evidence from outside Refit: recordings of Azure, Microsoft's examples, and Microsoft's own client.

mod models;
mod python_sdk;
mod recording;
mod replay;

use std::io::Write;

/// Bypasses the capture of output, so that a skipped test does not look like a passed one.
fn skip(reason: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or_default());
}

/// A file of `$REFIT_UPSTREAM/arm`.
fn upstream_file(path: &str) -> Option<String> {
    let Some(folder) = refit_sandbox::upstream() else {
        skip("set REFIT_UPSTREAM to the folder that holds arm/recordings");
        return None;
    };
    Some(std::fs::read_to_string(folder.join("arm").join(path)).unwrap())
}
