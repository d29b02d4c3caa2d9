//! One client's exchange, on a socket that never blocks.

use std::io::{self, Read};
use std::net::Shutdown;

use mio::net::TcpStream;

use super::http::{MAX_REQUEST_BYTES, Request, Response};

/// How much a client may still send after its response, so that it cannot keep the server reading.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;

/// Gives the response to a request that holds the token, or the refusal of one that does not.
pub(super) type Handler<'a> = dyn FnMut(&Request) -> Result<Response, Response> + 'a;

pub(super) struct Connection {
    socket: TcpStream,
    stage: Stage,
    is_trusted: bool,
}

enum Stage {
    Receiving(Vec<u8>),
    Sending(Response),
    /// Waiting for the client to close. Closing first, with bytes unread, resets the connection, and the client may
    /// then never see the response.
    Discarding {
        bytes_left: u64,
    },
    Finished,
}

impl Connection {
    pub fn new(socket: TcpStream) -> Connection {
        Connection { socket, stage: Stage::Receiving(Vec::new()), is_trusted: false }
    }

    /// Whether the client has shown the token.
    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    /// Does all that can be done without waiting for the client.
    pub fn advance(&mut self, handler: &mut Handler) {
        while !self.is_finished() {
            self.stage = match self.complete_stage(handler) {
                Ok(next) => next,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // A client that went away needs no answer.
                Err(_) => Stage::Finished,
            };
        }
    }

    /// Gives the next stage, or `WouldBlock` if this one needs more from the client.
    fn complete_stage(&mut self, handler: &mut Handler) -> io::Result<Stage> {
        match &mut self.stage {
            Stage::Receiving(bytes) => {
                let room = MAX_REQUEST_BYTES - bytes.len();
                let reading = (&self.socket).take(room as u64).read_to_end(bytes);
                let answer = match Request::parse(bytes) {
                    Ok(Some(request)) => handler(&request),
                    Ok(None) => {
                        reading?;
                        // The client stopped sending in the middle of its request.
                        Err(Response::error("400 Bad Request"))
                    }
                    Err(refusal) => Err(refusal),
                };
                self.is_trusted = answer.is_ok();
                let (Ok(response) | Err(response)) = answer;
                Ok(Stage::Sending(response))
            }
            Stage::Sending(response) => {
                response.send(&mut self.socket)?;
                self.socket.shutdown(Shutdown::Write)?;
                Ok(Stage::Discarding { bytes_left: MAX_DISCARDED_BYTES })
            }
            Stage::Discarding { bytes_left } => {
                let mut unread = (&self.socket).take(*bytes_left);
                let discarding = io::copy(&mut unread, &mut io::sink());
                *bytes_left = unread.limit();
                discarding.map(|_| Stage::Finished)
            }
            Stage::Finished => Ok(Stage::Finished),
        }
    }
}
