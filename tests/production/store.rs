//! A store on loopback. It refuses what Pyroscope's default limits refuse, and fails in whichever way it is told to.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::SystemTime;

use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::pprof::{Pprof, gunzip};

#[rustfmt::skip]
mod proto {
    #[derive(prost::Message)]
    pub struct Push { #[prost(message, repeated, tag = "1")] pub series: Vec<Series> }
    #[derive(prost::Message)]
    pub struct Series {
        #[prost(message, repeated, tag = "1")] pub labels: Vec<Label>,
        #[prost(message, repeated, tag = "2")] pub samples: Vec<Sample>,
    }
    #[derive(prost::Message)]
    pub struct Label { #[prost(string, tag = "1")] pub name: String, #[prost(string, tag = "2")] pub value: String }
    #[derive(prost::Message)]
    pub struct Sample { #[prost(bytes, tag = "1")] pub raw_profile: Vec<u8>, #[prost(string, tag = "2")] pub id: String }
}

#[derive(Clone)]
pub enum Fault {
    /// The status line's end, and more headers. The body repeats the request's headers.
    Answer(String),
    /// It closes the connection without a word.
    Hangup,
    Junk,
    Silence,
    /// It accepts the profile, and then sends a body that never ends.
    EndlessBody,
}

#[derive(Clone)]
pub struct Pushed {
    pub labels: BTreeMap<String, String>,
    pub id: String,
    pub bytes: Vec<u8>,
    pub profile: Pprof,
}

#[derive(Default)]
pub struct State {
    /// Each is used for one request. After them comes `lasting`, if there is one.
    pub faults: VecDeque<Fault>,
    pub lasting: Option<Fault>,
    /// The head of each request, with its names in lower case.
    pub heads: Vec<String>,
    pub accepted: Vec<Pushed>,
    pub broken_limits: Vec<String>,
}

pub struct Store {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Store {
    pub fn start() -> Self {
        Self::start_with(None)
    }

    /// With the certificate and the key in these PEM files.
    pub fn start_with_tls(certificate: &str, key: &str) -> Self {
        let config = ServerConfig::builder_with_provider(rustls_graviola::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let (certificate, key) = (CertificateDer::from_pem_file(certificate), PrivateKeyDer::from_pem_file(key));
        Self::start_with(Some(config.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap().into()))
    }

    fn start_with(tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let scheme = if tls.is_some() { "https" } else { "http" };
        let store = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // An answer is written in pieces, and the second would wait 40 ms for the first to be acknowledged.
                let _ = stream.set_nodelay(true);
                let (state, tls) = (state.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &state),
                    None => serve(stream, &state),
                });
            }
        });
        store
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// What it has accepted under one `__name__`. It must have refused nothing for its limits.
    #[track_caller]
    pub fn profiles(&self, name: &str) -> Vec<Pprof> {
        let state = self.state();
        assert_eq!(state.broken_limits, [""; 0]);
        state.accepted.iter().filter(|it| it.labels["__name__"] == name).map(|it| it.profile.clone()).collect()
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let mut line = String::new();
            if stream.read_line(&mut line)? == 0 {
                return Ok(());
            }
            head += &line
                .split_once(": ")
                .map_or(line.clone(), |(name, value)| format!("{}: {value}", name.to_lowercase()));
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body)?;

        let mut state = state.lock().unwrap();
        state.heads.push(head.clone());
        let fault = state.faults.pop_front().or(state.lasting.clone());
        let mut status = "200 OK";
        if matches!(fault, None | Some(Fault::EndlessBody)) {
            match check(&head, &body) {
                Ok(all) => state.accepted.extend(all),
                Err(why) => status = (state.broken_limits.push(why), "400 Bad Request").1,
            }
        }
        drop(state);
        let out = stream.get_mut();
        match fault {
            None => write!(out, "HTTP/1.1 {status}\r\nContent-Type: application/proto\r\nContent-Length: 0\r\n\r\n")?,
            Some(Fault::Answer(answer)) => {
                write!(out, "HTTP/1.1 {answer}\r\nContent-Length: {}\r\n\r\n{head}", head.len())?
            }
            Some(Fault::Hangup) => return Ok(()),
            Some(Fault::Junk) => return out.write_all(b"\xff\0 this is no HTTP\r\n\r\n"),
            Some(Fault::Silence) => return io::copy(out, &mut io::sink()).map(drop),
            Some(Fault::EndlessBody) => {
                out.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                return io::copy(&mut io::repeat(b'x'), out).map(drop);
            }
        }
        out.flush()?;
    }
}

fn require(is_so: bool, what: &str) -> Result<(), String> {
    if is_so { Ok(()) } else { Err(what.to_owned()) }
}

fn check(head: &str, body: &[u8]) -> Result<Vec<Pushed>, String> {
    require(head.starts_with("POST ") && head.contains("/push.v1.PusherService/Push HTTP/1.1"), "the path")?;
    require(
        head.contains("content-type: application/proto\r") && head.contains("content-encoding: gzip\r"),
        "the headers",
    )?;
    let body = gunzip(body);
    require(body.len() <= 2_000_000, "the burst of the rate limit")?;
    let mut all = Vec::new();
    for series in proto::Push::decode(&*body).map_err(|error| error.to_string())?.series {
        let labels = BTreeMap::from_iter(series.labels.iter().map(|label| (label.name.clone(), label.value.clone())));
        require(labels.len() == series.labels.len() && labels.contains_key("__name__"), "the labels")?;
        for proto::Sample { raw_profile: bytes, id } in series.samples {
            let profile = Pprof::parse(&bytes)?;
            check_profile(&profile, &labels)?;
            all.push(Pushed { labels: labels.clone(), id, bytes, profile });
        }
    }
    Ok(all)
}

fn check_profile(profile: &Pprof, labels: &BTreeMap<String, String>) -> Result<(), String> {
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - profile.time as f64 / 1e9;
    require(profile.time == 0 || (-600.0..3600.0).contains(&age), "the time")?;
    require(profile.samples.len() <= 16_000, "the number of samples")?;
    require(profile.types.iter().all(|name| !name.contains('-')), "the sample types")?;
    for sample in &profile.samples {
        // Pyroscope cuts or drops these three silently, which would lose data.
        require(sample.locations <= 1000, "the depth")?;
        require(sample.values.iter().all(|&value| value >= 0), "a negative value")?;
        require(sample.values.iter().any(|&value| value > 0), "a sample of nothing")?;
        require(labels.len() + sample.labels.len() <= 30, "the number of labels")?;
        require(sample.labels.keys().all(|name| !labels.contains_key(name)), "a label that is given twice")?;
        let fits = |(name, value): (&String, &String)| name.len() <= 1024 && value.len() <= 2048;
        require(sample.labels.iter().chain(labels).all(fits), "the length of a label")?;
    }
    Ok(())
}
