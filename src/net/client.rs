//! Requests over HTTP or TLS. A client follows no redirect, so credentials go only to the address that they were given
//! for.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io, iter};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use http_body_util::Full;
use hyper::body::Bytes;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};

use super::connector::Connector;
use super::reactor::Sockets;

pub(crate) type Client = hyper_util::client::legacy::Client<HttpsConnector<Connector>, Full<Bytes>>;

/// A URL, with its user and password taken out. It displays without them, and without its query.
#[derive(Clone)]
pub(crate) struct Url {
    pub(crate) uri: Uri,
    pub(crate) authorization: Option<HeaderValue>,
}

impl Url {
    /// The error does not repeat the text, which may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "write a URL such as http://localhost:4040, with %XX for special characters in a password";
        let uri: Uri = text.parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|_| matches!(uri.scheme_str(), Some("http" | "https"))).ok_or(FORM)?;
        let (credentials, host) = match authority.as_str().rsplit_once('@') {
            Some((credentials, host)) => (Some(credentials), host),
            None => (None, authority.as_str()),
        };
        // A password with a `/` in it would pass for a port and a path.
        let has_stray_credentials = text.matches('@').count() != authority.as_str().matches('@').count();
        if has_stray_credentials || authority.host().is_empty() || (host != authority.host() && uri.port().is_none()) {
            return Err(FORM);
        }
        let authorization = credentials.map(|credentials| {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            basic_authorization(
                &percent_decode_str(user).decode_utf8_lossy(),
                &percent_decode_str(password).decode_utf8_lossy(),
            )
        });
        let mut parts = uri.clone().into_parts();
        parts.authority = Some(host.parse().map_err(|_| FORM)?);
        Ok(Self { uri: Uri::from_parts(parts).map_err(|_| FORM)?, authorization })
    }

    /// Its scheme, host and port.
    pub(crate) fn origin(&self) -> String {
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        format!("{}://{authority}", self.uri.scheme_str().unwrap_or_default())
    }

    /// The settings of a client for this server. It trusts the system's certificates, or those in `SSL_CERT_FILE` or
    /// `SSL_CERT_DIR`.
    pub(crate) fn tls(&self) -> io::Result<ClientConfig> {
        let installed = CryptoProvider::get_default().cloned();
        let is_tls = self.uri.scheme_str() == Some("https");
        if is_tls && installed.is_none() && !has_instructions_for_tls() {
            return Err(io::Error::other("this CPU is too old for our TLS; install a rustls `CryptoProvider` first"));
        }
        let provider = installed.unwrap_or_else(|| Arc::new(rustls_graviola::default_provider()));
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.map_err(io::Error::other)?;
        let tls = if is_tls { tls.with_native_roots()? } else { tls.with_root_certificates(RootCertStore::empty()) };
        Ok(tls.with_no_client_auth())
    }
}

pub(crate) fn new_client(tls: ClientConfig, sockets: Arc<Sockets>) -> Client {
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let mut client = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    client.pool_timer(TokioTimer::new()).build(connector.wrap_connector(Connector(sockets)))
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.origin(), self.uri.path().trim_end_matches('/'))
    }
}

/// Graviola panics without these.
fn has_instructions_for_tls() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("pclmulqdq")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("adx")
        && is_x86_feature_detected!("avx2");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("aes") && std::arch::is_aarch64_feature_detected!("sha2");
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> HeaderValue {
    let text = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    let mut value = HeaderValue::try_from(text).expect("Base64 is valid in a header");
    value.set_sensitive(true);
    value
}

/// The innermost cause of a failed request, such as `Connection refused`. The outer ones say only which step failed.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_url() {
        let url = Url::parse("https://me:p%2Fw@[::1]:8/a/?key=1").unwrap();
        assert_eq!(
            (url.to_string(), url.uri.to_string()),
            ("https://[::1]:8/a".into(), "https://[::1]:8/a/?key=1".into())
        );
        assert_eq!(url.authorization, Some(basic_authorization("me", "p/w")));
    }

    #[test]
    fn a_password_never_passes_for_a_host_or_a_path() {
        for text in ["http://me:12/3@host", "http://me:p?w@host", "http://me:p#w@host", "http://me:pw", "me:pw@host"] {
            assert!(Url::parse(text).is_err(), "{text}");
        }
    }
}
