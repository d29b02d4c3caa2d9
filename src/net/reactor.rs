//! Wakes the tasks whose sockets are ready.
//!
//! This stands in for tokio's I/O driver, which is not ours to use. If any crate has turned tokio's signals on, each
//! such driver reads the one socket by which they are delivered, and that is shared with forked children. Ours would
//! then take signals that are meant for another process.
//!
//! # Protocol
//!
//! A socket belongs to one task, which leaves its waker in `wakers` before each attempt. Readiness that comes after an
//! attempt has failed is reported to the reactor's thread, which then finds that waker.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use mio::event::Source;
use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::os::thread::OurThread;

const STOP: Token = Token(0);

/// Dropping it ends its thread.
pub(crate) struct Reactor {
    sockets: Arc<Sockets>,
    stop: mio::Waker,
    thread: Option<OurThread>,
}

pub(crate) struct Sockets {
    registry: Registry,
    wakers: Mutex<FxHashMap<Token, Waker>>,
    last_token: AtomicUsize,
}

impl Reactor {
    pub(crate) fn start() -> io::Result<Self> {
        let mut poll = mio::Poll::new()?;
        let (registry, stop) = (poll.registry().try_clone()?, mio::Waker::new(poll.registry(), STOP)?);
        let sockets = Arc::new(Sockets { registry, wakers: Mutex::default(), last_token: AtomicUsize::new(STOP.0) });
        let (shared, mut events) = (sockets.clone(), Events::with_capacity(64));
        let thread = OurThread::spawn("poll", move || {
            while poll.poll(&mut events, None).err().is_none_or(|error| error.kind() == io::ErrorKind::Interrupted) {
                for event in &events {
                    if event.token() == STOP {
                        return;
                    }
                    let waker = shared.wakers.lock().remove(&event.token());
                    waker.into_iter().for_each(Waker::wake);
                }
            }
        })?;
        Ok(Self { sockets, stop, thread: Some(thread) })
    }

    pub(crate) fn sockets(&self) -> Arc<Sockets> {
        self.sockets.clone()
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if self.stop.wake().is_ok() {
            self.thread.take().into_iter().for_each(OurThread::join);
        }
    }
}

/// A socket that does not block, and that a reactor watches.
pub(crate) struct Watched<S: Source> {
    pub(crate) socket: S,
    token: Token,
    sockets: Arc<Sockets>,
}

impl<S: Source> Watched<S> {
    pub(crate) fn new(mut socket: S, sockets: &Arc<Sockets>) -> io::Result<Self> {
        let token = Token(sockets.last_token.fetch_add(1, Relaxed) + 1);
        sockets.registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, token, sockets: sockets.clone() })
    }

    pub(crate) fn attempt<R>(&self, context: &Context, call: impl FnOnce(&S) -> io::Result<R>) -> Poll<io::Result<R>> {
        self.sockets.wakers.lock().insert(self.token, context.waker().clone());
        match call(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            result => Poll::Ready(result),
        }
    }
}

impl<S: Source> Drop for Watched<S> {
    fn drop(&mut self) {
        // A forked child's copy of the socket would keep it registered.
        let _ = self.sockets.registry.deregister(&mut self.socket);
        let waker = self.sockets.wakers.lock().remove(&self.token);
        drop(waker);
    }
}

impl AsyncRead for Watched<TcpStream> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.attempt(context, |mut stream| stream.read(out.initialize_unfilled())).map_ok(|len| out.advance(len))
    }
}

impl AsyncWrite for Watched<TcpStream> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.attempt(context, |mut stream| stream.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}
