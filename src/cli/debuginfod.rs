//! Gets debug files from the servers in `DEBUGINFOD_URLS`, through the cache that all debuginfod clients share.

use std::io::{self, Seek};
use std::path::{self, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use debuginfod::{BuildId, CachingClient, Client, HttpClient, HttpClientError, Readable};
use http::StatusCode;
use tempfile::NamedTempFile;

use super::terminal::note;
use crate::net::client::Url;
use crate::net::fetch::{Limits, fetch};
use crate::symbols::{Binary, from_hex};

/// In the order in which they are asked.
pub struct Servers(Vec<Server>);

struct Server {
    /// Without credentials.
    name: String,
    client: CachingClient,
    has_failed: AtomicBool,
}

impl Servers {
    pub fn from_env() -> Self {
        let urls = env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        let urls = urls.to_string_lossy();
        // Words such as `ima:enforcing` are settings of the client from elfutils.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let ignore = |error: &anyhow::Error| note(format_args!("A server in DEBUGINFOD_URLS is not asked: {error:#}."));
        Self(urls.filter_map(|url| Server::new(url).inspect_err(ignore).ok()).collect())
    }

    /// The path of the debug file with this build id. Only the first failure of each server gets a note.
    pub fn debug_file(&self, id: &[u8]) -> Option<PathBuf> {
        for server in &self.0 {
            match server.debug_file(id) {
                Ok(Some(path)) => return path::absolute(path).ok(),
                Err(error) if !server.has_failed.swap(true, Relaxed) => {
                    note(format_args!("Cannot get symbols from {}: {}.", server.name, error.root_cause()));
                }
                Ok(None) | Err(_) => {}
            }
        }
        None
    }
}

impl Server {
    fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url).map_err(anyhow::Error::msg)?;
        // The crate puts URLs into its errors, so it never sees the credentials. It would also drop a path.
        let (name, origin) = (url.to_string(), url.origin());
        let transport = Transport { url, limits: limits_from_env(), breakdown: OnceLock::new() };
        let client = Client::builder().http_client(transport).build([origin.as_str()])?.context("it has no URL")?;
        Ok(Self { name, client: CachingClient::from_env(client)?, has_failed: false.into() })
    }

    fn debug_file(&self, id: &[u8]) -> Result<Option<PathBuf>> {
        let fetch = || self.client.fetch_debug_info(&BuildId::raw(id));
        match fetch()? {
            // Other clients leave an empty file in the cache when a server does not have one.
            Some(cached) if !build(id).has_symbols_at(&cached) => {
                fs::remove_file(cached)?;
                fetch()
            }
            found => Ok(found),
        }
    }
}

fn build(id: &[u8]) -> Binary {
    Binary::new(PathBuf::new(), id.to_vec(), true)
}

/// The variables are those of the client from elfutils, in seconds and bytes, where 0 means no limit.
fn limits_from_env() -> Limits {
    let limit = |name, default| match env::var(name).ok().and_then(|text| text.parse().ok()) {
        Some(0) => u64::MAX,
        other => other.unwrap_or(default),
    };
    Limits {
        // A server may have to unpack a large package before it answers.
        silence: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", 90)),
        total_time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", 600)),
        bytes: limit("DEBUGINFOD_MAXSIZE", 4 << 30),
    }
}

/// Makes the crate's requests to one server.
struct Transport {
    url: Url,
    limits: Limits,
    /// Why the server could not be reached, or has taken too long. It is then not asked again.
    breakdown: OnceLock<String>,
}

impl Transport {
    /// `path` is `/buildid/ID/debuginfo`. The file is checked here, so that a wrong one never enters the cache.
    fn download(&self, path: &str) -> io::Result<Option<NamedTempFile>> {
        if let Some(why) = self.breakdown.get() {
            return Err(io::Error::other(why.as_str()));
        }
        let url = Url { uri: format!("{}{path}", self.url).parse().map_err(io::Error::other)?, ..self.url.clone() };
        let mut file = NamedTempFile::new()?;
        let status = fetch(url, self.limits, &mut file).inspect_err(|error| {
            if error.kind() != io::ErrorKind::FileTooLarge {
                self.breakdown.get_or_init(|| error.to_string());
            }
        })?;
        let id = path.split('/').nth(2).unwrap_or_default();
        match status {
            StatusCode::OK if build(&from_hex(id)).has_symbols_at(file.path()) => file.rewind().map(|()| Some(file)),
            StatusCode::OK => Err(io::Error::other(format!("what it sends for build {id} is not its debug file"))),
            StatusCode::NOT_FOUND => Ok(None),
            status => Err(io::Error::other(format!("it answers {status}"))),
        }
    }
}

impl HttpClient for Transport {
    fn get(&self, url: &str) -> Result<Box<dyn Readable>, HttpClientError> {
        let url = Url::parse(url).map_err(|advice| HttpClientError::InvalidUrl(advice.into()))?;
        match self.download(url.uri.path()) {
            Ok(Some(file)) => Ok(Box::new(file)),
            Ok(None) => Err(HttpClientError::StatusCode(StatusCode::NOT_FOUND)),
            Err(error) => Err(HttpClientError::Other(error.into())),
        }
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.url, out)
    }
}
