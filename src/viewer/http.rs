//! Just enough HTTP/1.1: one bounded request and one response for each connection.

use std::io::{self, Write};
use std::sync::Arc;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;
/// This many bytes always parse as a request or a refusal.
pub(super) const MAX_REQUEST_BYTES: usize = MAX_HEAD_BYTES + MAX_BODY_BYTES;

pub(super) struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    /// Parses the bytes received so far. Gives `None` if more must come, or the response that refuses them.
    pub fn parse(bytes: &[u8]) -> Result<Option<Request>, Response> {
        let bad = || Response::error("400 Bad Request");
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        let head_length = match head.parse(&bytes[..bytes.len().min(MAX_HEAD_BYTES)]).map_err(|_| bad())? {
            httparse::Status::Complete(length) => length,
            httparse::Status::Partial if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
            httparse::Status::Partial => return Err(Response::error("431 Request Header Fields Too Large")),
        };
        let request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            path: head.path.unwrap_or_default().to_owned(),
            headers: head.headers.iter().map(|h| (h.name.into(), String::from_utf8_lossy(h.value).into())).collect(),
            body: Vec::new(),
        };
        if request.header("transfer-encoding").is_some() {
            return Err(Response::error("411 Length Required"));
        }
        let body_length: usize = request.header("content-length").map_or(Ok(0), str::parse).map_err(|_| bad())?;
        if body_length > MAX_BODY_BYTES {
            return Err(Response::error("413 Content Too Large"));
        }
        Ok(bytes[head_length..].get(..body_length).map(|body| Request { body: body.to_vec(), ..request }))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

pub(super) struct Response {
    /// The status line and the headers, with the empty line that ends them.
    head: String,
    /// Shared, so that downloads of the profile do not copy it.
    body: Arc<Vec<u8>>,
    /// How many bytes of the head and the body have been written.
    sent: usize,
}

impl Response {
    pub fn new(status: &str, content_type: &str, body: impl Into<Arc<Vec<u8>>>) -> Self {
        let body = body.into();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nCache-Control: no-store\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            body.len()
        );
        Response { head, body, sent: 0 }
    }

    pub fn error(status: &str) -> Self {
        Self::new(status, "text/plain", Vec::from(status))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head.insert_str(self.head.len() - "\r\n".len(), &format!("{name}: {value}\r\n"));
        self
    }

    /// Writes what is still unsent. After `WouldBlock`, the next call goes on where this one stopped.
    pub fn send(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.sent < self.head.len() + self.body.len() {
            let unsent = match self.sent.checked_sub(self.head.len()) {
                Some(offset) => &self.body[offset..],
                None => &self.head.as_bytes()[self.sent..],
            };
            // A socket's `write` raises no SIGPIPE if the client is gone. Its `write_vectored` may.
            match socket.write(unsent) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
