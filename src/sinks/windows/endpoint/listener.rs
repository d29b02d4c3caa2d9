//! The port of `Config::listen`. Each connection gets one answer, and a limited time to ask for it and to take it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::HOST;
use http::uri::Authority;
use http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use mio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::routes::Refusal;
use super::service::{PprofService, refuse};
use crate::net::reactor::{Sockets, Watched};
use crate::net::thread::NetworkThread;
use crate::sinks::Source;
use crate::sinks::windows::report_failure;
use crate::{Config, Error};

const MOST_CONNECTIONS: usize = 32;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_TAKE: Duration = Duration::from_secs(30);
/// The wait before accepting again, when the process has no descriptor left.
const RETRY_DELAY: Duration = Duration::from_millis(100);

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nX-Go-Pprof: 1\r\n\
    Content-Length: 21\r\nConnection: close\r\n\r\ntoo many connections\n";

/// Dropping it closes the port and all connections.
pub(in super::super) struct Listener {
    address: SocketAddr,
    /// `start` takes these.
    prepared: Option<(std::net::TcpListener, PprofService)>,
    thread: Option<NetworkThread>,
}

impl Listener {
    pub(in super::super) fn prepare(config: &Config) -> Result<Option<Self>, Error> {
        let Some(wanted) = &config.listen else { return Ok(None) };
        let invalid = |why: String| Error::InvalidConfig { reason: format!("cannot listen on {wanted:?}: {why}") };
        // As in Go, a port alone means every interface.
        let addresses =
            if wanted.starts_with(':') { format!("0.0.0.0{wanted}") } else { wanted.clone() }.to_socket_addrs();
        let addresses =
            addresses.map_err(|error| invalid(format!("{error}; write an address such as 127.0.0.1:6060")))?;
        let (addresses, token) = (Vec::from_iter(addresses), config.listen_token.as_ref().map(|token| token.expose()));
        if token.is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(invalid("the token must be printable ASCII, without spaces".to_owned()));
        }
        if token.is_none() && !addresses.iter().all(|address| is_loopback(address.ip())) {
            let why = "other machines could read profiles there; set `listen_token` (PROFILER_LISTEN_TOKEN)";
            return Err(invalid(why.to_owned()));
        }
        let bind = || {
            let socket = std::net::TcpListener::bind(&addresses[..])?;
            socket.set_nonblocking(true)?;
            Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().map_err(Error::io("listen on", Some(wanted.as_ref())))?;
        Ok(Some(Self { address, prepared: Some((socket, PprofService::checking(token))), thread: None }))
    }

    pub(in super::super) fn start(&mut self, source: &Source) {
        let Some((socket, service)) = self.prepared.take() else { return };
        let checks_host = is_loopback(self.address.ip());
        let make = |sockets| {
            let port = Port(Watched::new(TcpListener::from_std(socket), &sockets)?);
            Ok(accept_all(port, sockets, service, checks_host))
        };
        match NetworkThread::spawn("serve", make) {
            Ok(thread) => {
                self.thread = Some(thread);
                source.listening_on.get_or_init(|| self.address);
            }
            Err(error) => _ = report_failure(source, &format!("there is no endpoint: {error}")),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.thread.take().into_iter().for_each(|thread| thread.end_by(Instant::now()));
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// A listening socket that gives its port up on drop, although forked children may still have copies of it.
struct Port(Watched<TcpListener>);

impl Drop for Port {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: it takes no pointers, and the socket is ours.
        unsafe {
            libc::shutdown(std::os::fd::AsRawFd::as_raw_fd(&self.0.socket), libc::SHUT_RD)
        };
    }
}

async fn accept_all(port: Port, sockets: Arc<Sockets>, service: PprofService, checks_host: bool) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = poll_fn(|context| port.0.attempt(context, TcpListener::accept)).await;
        while connections.try_join_next().is_some() {}
        match accepted.and_then(|(stream, _)| Watched::new(stream, &sockets)) {
            Ok(stream) if connections.len() < MOST_CONNECTIONS => {
                connections.spawn(serve(stream, service.clone(), checks_host));
            }
            Ok(mut stream) => _ = stream.socket.write(TOO_MANY),
            Err(_) => sleep(RETRY_DELAY).await,
        }
        // A flood of clients must not keep the others, or the end, waiting.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: Watched<TcpStream>, service: PprofService, checks_host: bool) {
    let answered = Arc::new(Notify::new());
    let respond = hyper::service::service_fn(|request| {
        let reply = if checks_host && !is_for_loopback(&request) { None } else { Some(service.respond(&request)) };
        let answered = answered.clone();
        async move {
            let reply = match reply {
                Some(reply) => reply.await,
                None => refuse(Refusal(StatusCode::MISDIRECTED_REQUEST, "the Host must be localhost".to_owned())),
            };
            answered.notify_one();
            Ok::<_, Infallible>(reply)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(TIME_TO_ASK).max_buf_size(MOST_REQUEST_BYTES).keep_alive(false);
    let out_of_time = async {
        answered.notified().await;
        sleep(TIME_TO_TAKE).await;
    };
    tokio::select! {
        _ = http.serve_connection(TokioIo::new(stream), respond) => {}
        () = out_of_time => {}
    }
}

/// A web page can have its own name resolve to loopback, and would then be allowed to read the answers. Any port will
/// do, since `ssh -L` may forward from another.
fn is_for_loopback<Body>(request: &Request<Body>) -> bool {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        host.host().eq_ignore_ascii_case("localhost")
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}
