//! Gets the last seconds of a running program from its endpoint.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};

use crate::net::client::{Url, basic_authorization, new_client, root_cause};
use crate::net::reactor::Reactor;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const LONGEST_MESSAGE: usize = 1000;

pub fn as_url(argument: &Path) -> Option<&str> {
    argument.to_str().filter(|text| ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme)))
}

/// The path of the timeline, given that of the server, of the endpoint, or of another of its profiles.
fn path_of_timeline(path: &str) -> String {
    let path = path.trim_end_matches('/');
    match path.rsplit_once('/') {
        None => "/debug/pprof/firefox".to_owned(),
        Some((endpoint, "firefox" | "profile" | "wall")) => format!("{endpoint}/firefox"),
        Some((_, name)) if name.ends_with(".json") || name.ends_with(".gz") => path.to_owned(),
        Some(_) => format!("{path}/firefox"),
    }
}

pub fn download(url: &Url, token_file: Option<&Path>, max_size: u64) -> Result<Vec<u8>> {
    let query = url.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut request =
        Request::get(format!("{}{}{query}", url.origin(), path_of_timeline(url.uri.path()))).body(Full::default())?;
    let read_token =
        |path| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", Path::display(path)));
    let from_file = token_file.map(read_token).transpose()?.map(|token| basic_authorization("", token.trim()));
    request.headers_mut().extend(from_file.or(url.authorization.clone()).map(|value| (AUTHORIZATION, value)));

    let reactor = Reactor::start()?;
    let client = new_client(url.tls()?, reactor.sockets());
    let exchange = async {
        let (head, body) = client.request(request).await.map_err(|error| anyhow!(root_cause(&error)))?.into_parts();
        let body = Limited::new(body, max_size.try_into().unwrap_or(usize::MAX)).collect().await;
        let body = body.map_err(|error| anyhow!(root_cause(&*error)))?.to_bytes();
        match head.status {
            StatusCode::OK => Ok(body.into()),
            StatusCode::UNAUTHORIZED => bail!("it wants its token: give --token-file, or write http://:TOKEN@HOST"),
            status if head.headers.contains_key("x-go-pprof") => {
                bail!(
                    "it answers {status}: {}",
                    String::from_utf8_lossy(&body[..body.len().min(LONGEST_MESSAGE)]).trim()
                )
            }
            status => bail!("it answers {status}, and is not the profiler's endpoint"),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, exchange).await });
    answer.map_err(|_| anyhow!("no answer within {TIME_LIMIT:?}"))?
}
