use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ports that the kernel gives to outgoing connections, one of which
/// could otherwise take the port of a server that is starting or stopped.
const PORTS: Range<u16> = 20000..30000;

/// A loopback TCP port that no other sandbox, in any process, picks while this lives.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number is the lock.
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        // Processes start apart, so that a client left over from one rarely meets the next one's server.
        let start = std::process::id() as usize * 16 % PORTS.len();
        let free = PORTS.cycle().skip(start).take(PORTS.len()).find_map(|number| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            is_free(number).then_some(Self { number, _claim: claim })
        });
        free.context("no port on 127.0.0.1 is free; is the loopback interface up?")
    }
}

fn is_free(number: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, number)).is_ok()
}
