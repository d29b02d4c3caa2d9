//! Opens a client's connections, on a [reactor](super::reactor) of ours.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;

use super::reactor::{Sockets, Watched};

/// A name may have an address that does not answer, such as one for IPv6, before one that does.
const TIME_PER_ADDRESS: Duration = Duration::from_secs(4);

type Stream = Watched<mio::net::TcpStream>;

#[derive(Clone)]
pub(crate) struct Connector(pub(super) Arc<Sockets>);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let sockets = self.0.clone();
        Box::pin(async move {
            let stream = tokio::task::spawn_blocking(move || connect(&uri)).await??;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            Watched::new(mio::net::TcpStream::from_std(stream), &sockets).map(TokioIo::new)
        })
    }
}

fn connect(uri: &Uri) -> io::Result<TcpStream> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (uri.host().unwrap_or_default().trim_matches(['[', ']']), port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, TIME_PER_ADDRESS));
    }
    outcome
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
