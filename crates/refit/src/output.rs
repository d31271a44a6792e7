//! All output goes through one thread, so that a stopped terminal or a full pipe never blocks the controllers.

use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

/// With more writes waiting than this, what is redrawn anyway is left out.
const FRAME_BACKLOG: usize = 16;
/// With more than this, log lines are dropped: an operator must not grow for as long as nobody reads.
const LOG_BACKLOG: usize = 20_000;

type Job = Box<dyn FnOnce() + Send>;

static WAITING: AtomicUsize = AtomicUsize::new(0);
static IS_FOR_DATA: AtomicBool = AtomicBool::new(false);
static HAS_DATA: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = channel::<Job>();
    std::thread::spawn(move || {
        for job in jobs {
            job();
            if WAITING.fetch_sub(1, Relaxed) == 1 && DROPPED.load(Relaxed) > 0 {
                tracing::warn!(lines = DROPPED.swap(0, Relaxed), "dropped log lines while nothing read them");
            }
        }
    });
    sender
});

/// Runs `job`, which may block, after all earlier output.
pub fn queue(job: impl FnOnce() + Send + 'static) {
    WAITING.fetch_add(1, Relaxed);
    let _ = JOBS.send(Box::new(job));
}

/// With `--output`, standard output holds one document and nothing else.
pub fn reserve_for_data() {
    IS_FOR_DATA.store(true, Relaxed);
}

pub fn has_data() -> bool {
    HAS_DATA.load(Relaxed)
}

/// For people.
pub fn stdout(text: String) {
    if IS_FOR_DATA.load(Relaxed) {
        return stderr(text);
    }
    queue(move || write(std::io::stdout().lock(), text.as_bytes()));
}

/// For programs.
pub fn data(text: String) {
    HAS_DATA.store(true, Relaxed);
    queue(move || write(std::io::stdout().lock(), text.as_bytes()));
}

pub fn stderr(text: String) {
    queue(move || write(std::io::stderr().lock(), text.as_bytes()));
}

/// Only for a [`queue`]d job. It survives a closed pipe: `refit upgrade | head` must not abandon a drain.
pub fn write(mut stream: impl Write, bytes: &[u8]) {
    let _ = stream.write_all(bytes).and_then(|()| stream.flush());
}

pub fn is_behind() -> bool {
    WAITING.load(Relaxed) > FRAME_BACKLOG
}

/// Completes once everything so far is written.
pub async fn flush() {
    let (done, written) = tokio::sync::oneshot::channel::<()>();
    queue(move || drop(done));
    let _ = written.await;
}

/// Takes one whole log line with each write.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        if WAITING.load(Relaxed) > LOG_BACKLOG {
            DROPPED.fetch_add(1, Relaxed);
        } else {
            stderr(String::from_utf8_lossy(line).into_owned());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
