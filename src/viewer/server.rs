//! Serves one profile on loopback.
//!
//! Any web page can send requests to a loopback port. The token in the path keeps it from guessing our URLs, and
//! the `Host` check from reaching us under a name of its own.

use std::cell::RefCell;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::api;
use super::browser::Browser;
use super::http::{Request, Response};
use super::listener::Listener;
use crate::profile::timeline::Library;
use crate::symbols::code_id;

/// Mozilla's copy of the viewer. It runs in the browser, and uploads nothing unless asked to.
pub const HOSTED_VIEWER: &str = "https://profiler.firefox.com";

/// How often to look for children that have ended. Waiting for them would take a thread, or the program's SIGCHLD.
const REAP_INTERVAL: Duration = Duration::from_millis(250);

/// A bound port, and the profile to serve on it.
pub struct Server {
    listener: Listener,
    port: u16,
    site: Site,
    browser: RefCell<Browser>,
}

/// What is served, and the token that a request must hold.
struct Site {
    token: String,
    json: Arc<Vec<u8>>,
    libraries: Vec<Library>,
}

impl Server {
    /// Listens on `port` of 127.0.0.1, or on a free one if it is 0.
    pub fn bind(port: u16, json: Vec<u8>, libraries: Vec<Library>) -> io::Result<Server> {
        let mut random = [0; 16];
        getrandom::fill(&mut random)?;
        let site = Site { token: code_id(&random), json: Arc::new(json), libraries };
        let listener = Listener::bind(port)?;
        Ok(Server { port: listener.port()?, listener, site, browser: RefCell::default() })
    }

    /// Where `viewer` shows this profile.
    pub fn viewer_url(&self, viewer: &str) -> String {
        let base = format!("http%3A%2F%2F127.0.0.1%3A{}%2F{}", self.port, self.site.token);
        format!("{}/from-url/{base}%2Fprofile.json/?symbolServer={base}", viewer.trim_end_matches('/'))
    }

    /// Leads the user's browser to `url` without putting that in a command line. Returns whether one was started.
    ///
    /// `prepare` may change the browser's command before it runs.
    pub fn open_browser(&self, url: &str, prepare: fn(&mut Command)) -> io::Result<bool> {
        self.browser.borrow_mut().open(url, prepare)
    }

    /// Answers requests on the calling thread until the process ends. Returns only if it cannot wait for them.
    pub fn serve(self) -> io::Error {
        let Server { mut listener, site, browser, .. } = self;
        let mut browser = browser.into_inner();
        loop {
            let timeout = browser.reap().then_some(REAP_INTERVAL);
            let mut handler = |request: &Request| {
                let response = site.answer(request)?;
                // The client has the token, so the page that held it has done its job.
                browser.remove_pages();
                Ok(response)
            };
            if let Err(error) = listener.turn(timeout, &mut handler) {
                return error;
            }
        }
    }
}

impl Site {
    /// Refuses a request unless it is for a loopback name and holds the token.
    fn answer(&self, request: &Request) -> Result<Response, Response> {
        if !request.header("host").is_some_and(is_loopback) {
            return Err(Response::error("421 Misdirected Request"));
        }
        match request.path.strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((token, resource)) if same_secret(token, &self.token) => {
                Ok(self.route(request, resource).header("Access-Control-Allow-Origin", "*"))
            }
            _ => Err(Response::error("404 Not Found")),
        }
    }

    fn route(&self, request: &Request, resource: &str) -> Response {
        match (request.method.as_str(), resource) {
            ("OPTIONS", _) => Response::new("200 OK", "text/plain", Vec::new())
                .header("Access-Control-Allow-Methods", "GET, POST")
                .header("Access-Control-Allow-Headers", request.header("access-control-request-headers").unwrap_or("*"))
                .header("Access-Control-Allow-Private-Network", "true"),
            ("GET", "profile.json") => Response::new("200 OK", "application/json", Arc::clone(&self.json)),
            ("POST", "source/v1") => reply(api::source(&self.libraries, &request.body)),
            ("POST", "symbolicate/v5") => reply(api::symbolicate(&self.libraries, &request.body)),
            ("POST", "asm/v1") => reply(api::asm(&self.libraries, &request.body)),
            _ => Response::error("404 Not Found"),
        }
    }
}

/// The viewer shows an `error` to the user only if the status is 200.
fn reply(result: io::Result<Value>) -> Response {
    let body = result.unwrap_or_else(|error| json!({ "error": error.to_string() }));
    Response::new("200 OK", "application/json", body.to_string().into_bytes())
}

/// With any port, since `ssh -L` may forward from another.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|loopback| name.eq_ignore_ascii_case(loopback))
}

/// Takes the same time wherever the first difference is.
fn same_secret(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}
