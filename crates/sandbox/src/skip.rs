use std::fmt::Display;
use std::io::{Write, stderr};
use std::thread;

/// Says that the running test is skipped. The test harness would swallow an `eprintln!`, and print only "ok".
pub fn skip(why: impl Display) {
    let _ = writeln!(stderr(), "SKIPPED in {}: {why}", thread::current().name().unwrap_or("a test"));
}
