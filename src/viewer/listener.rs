//! The event loop, which serves all connections on the calling thread and waits for none in particular.
//!
//! Connections have a limit in number, not in time: the oldest is closed to make room for a new one. A browser may
//! therefore stay silent for as long as it takes its user to grant access to loopback.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};

use super::connection::{Connection, Handler};

/// Holds separately for trusted and untrusted connections, so that a client without the token cannot end a download.
/// Browsers open up to six connections to a host.
const MAX_CONNECTIONS: usize = 32;
/// The wait before accepting again, when the process has no descriptor left.
const RETRY_DELAY: Duration = Duration::from_millis(100);
const LISTENER: Token = Token(0);

/// A port on loopback, and its open connections.
pub(super) struct Listener {
    socket: TcpListener,
    poll: Poll,
    events: Events,
    /// Tokens count upwards, so the oldest connection comes first.
    connections: BTreeMap<Token, Connection>,
    last_token: Token,
    /// Set while clients may be waiting to be accepted, since the poll reports them only once.
    accept_delay: Option<Duration>,
}

impl Listener {
    pub fn bind(port: u16) -> io::Result<Listener> {
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nonblocking(true)?;
        // A client that finds the backlog full tries again only after a second, and `std` asks for a short one.
        #[cfg(unix)]
        // SAFETY: takes no pointers, and the socket is ours. If the call fails, the backlog stays as it is.
        let _ = unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&socket), libc::SOMAXCONN) };
        let (mut socket, poll) = (TcpListener::from_std(socket), Poll::new()?);
        poll.registry().register(&mut socket, LISTENER, Interest::READABLE)?;
        Ok(Listener {
            socket,
            poll,
            events: Events::with_capacity(2 * MAX_CONNECTIONS + 1),
            connections: BTreeMap::new(),
            last_token: LISTENER,
            accept_delay: None,
        })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    /// Waits until a client is ready or `timeout` has passed, and serves those that are ready.
    pub fn turn(&mut self, timeout: Option<Duration>, handler: &mut Handler) -> io::Result<()> {
        match self.poll.poll(&mut self.events, self.accept_delay.or(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in &self.events {
            if event.token() == LISTENER {
                self.accept_delay = Some(Duration::ZERO);
            } else if let Some(connection) = self.connections.get_mut(&event.token()) {
                connection.advance(handler);
            }
        }
        self.connections.retain(|_, connection| !connection.is_finished());
        self.close_oldest(true, MAX_CONNECTIONS);
        // One client in each turn, so that a request is read before a flood of later clients can push it out.
        if self.accept_delay.is_some() {
            self.accept_delay = self.accept();
            self.close_oldest(false, MAX_CONNECTIONS);
        }
        Ok(())
    }

    /// Accepts one client. Gives the time to wait before the next attempt, or `None` if no client was waiting.
    fn accept(&mut self) -> Option<Duration> {
        match self.socket.accept() {
            Ok((mut socket, _)) => {
                self.last_token.0 += 1;
                let interest = Interest::READABLE | Interest::WRITABLE;
                if self.poll.registry().register(&mut socket, self.last_token, interest).is_ok() {
                    self.connections.insert(self.last_token, Connection::new(socket));
                }
                Some(Duration::ZERO)
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            // The process is probably out of descriptors, so give back half of those that untrusted clients hold.
            Err(_) => match self.tokens(false).len() {
                0 | 1 => Some(RETRY_DELAY),
                count => {
                    self.close_oldest(false, count / 2);
                    Some(Duration::ZERO)
                }
            },
        }
    }

    /// Closes all but the newest `keep` of the trusted connections, or of the untrusted ones.
    fn close_oldest(&mut self, trusted: bool, keep: usize) {
        for token in self.tokens(trusted).iter().rev().skip(keep) {
            self.connections.remove(token);
        }
    }

    /// The trusted connections, or the untrusted ones, oldest first.
    fn tokens(&self, trusted: bool) -> Vec<Token> {
        let matching = self.connections.iter().filter(|(_, connection)| connection.is_trusted() == trusted);
        matching.map(|(token, _)| *token).collect()
    }
}
