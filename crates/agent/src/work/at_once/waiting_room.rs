//! Holds the connections of the only API server's clients while it restarts.
//!
//! A client that is refused doubles its pause each time, and so comes back long after the server. One that
//! waits here tries again at the moment when the server is ready. Nothing is read or sent.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Leaves the agent some of its 1,024 files. Further clients are refused, and only take longer.
const SEATS: usize = 800;

/// A client whose watch breaks calls again at once.
const ARRIVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct WaitingRoom {
    door: Option<TcpListener>,
    open_until: Option<Instant>,
    seated: Vec<TcpStream>,
}

impl WaitingRoom {
    /// Takes the address as soon as the server lets it go, unless that is after the deadline.
    pub fn open(&mut self, address: SocketAddr, deadline: Instant) {
        while self.door.is_none() && Instant::now() < deadline {
            self.door = TcpListener::bind(address).ok();
            sleep(Duration::from_millis(5));
        }
    }

    /// For when the server has ended.
    pub fn expect_clients(&mut self) {
        self.open_until = Some(Instant::now() + ARRIVAL);
    }

    /// Must come before the kubelet starts, which would wait here instead of starting the server.
    pub fn close_door(&mut self) {
        let Some(door) = self.door.take().filter(|door| door.set_nonblocking(true).is_ok()) else { return };
        sleep(self.open_until.map_or(Duration::ZERO, |end| end.saturating_duration_since(Instant::now())));
        let free = SEATS.saturating_sub(self.seated.len());
        self.seated.extend(door.incoming().map_while(Result::ok).take(free));
    }

    pub fn dismiss(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read};

    use super::*;

    #[test]
    fn a_client_waits_behind_the_closed_door_until_it_is_dismissed() {
        let mut room = WaitingRoom::default();
        room.open(([127, 0, 0, 1], 0).into(), Instant::now() + Duration::from_mins(1));
        let address = room.door.as_ref().unwrap().local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        room.close_door();
        assert_eq!(room.seated.len(), 1);

        client.set_nonblocking(true).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        room.dismiss();
        client.set_nonblocking(false).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}
