//! `profiler open`

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use support::{Child, ProfileFile, Running, Viewer, target_dir};

use crate::fixture::server;
use crate::native::{self, BREAKPAD_ID};
use crate::record::AS_PROGRAM;
use crate::{PROFILER, fails, here, profiler, shell};

pub fn tests() -> Vec<support::Test> {
    support::tests![
        the_browser_gets_the_url_in_a_private_page,
        the_page_goes_however_the_server_ends,
        the_page_is_where_a_snap_can_read_it,
        the_page_escapes_the_url,
        without_a_page_the_browser_is_not_started,
        the_browser_of_record_has_no_blocked_signals,
        only_loopback_with_the_token_is_answered,
        requests_are_bounded,
        stalled_connections_hold_up_no_request,
        idle_connections_make_way_when_descriptors_run_out,
        assembly_matches_objdump,
        only_files_that_the_binary_names_are_served,
        the_standard_library_comes_from_the_toolchain_of_its_commit,
        the_viewer_loads_and_annotates,
    ]
}

/// A running server, and what its URL says.
pub struct Served {
    pub server: Running,
    url: String,
    host: String,
    token: String,
}

impl Served {
    pub fn start(child: Child) -> Served {
        let mut server = child.spawn();
        let url = format!("https://{}", server.wait_for_line("https://"));
        Served::at(server, url)
    }

    pub fn at(server: Running, url: String) -> Served {
        assert!(url.starts_with("https://profiler.firefox.com/from-url/http%3A%2F%2F127.0.0.1%3A"), "{url}");
        let base = url.split_once("?symbolServer=http%3A%2F%2F").unwrap().1.replace("%3A", ":");
        let (host, token) = base.split_once("%2F").unwrap();
        Served { server, host: host.into(), token: token.into(), url }
    }

    /// Opens a connection and sends `text`.
    pub fn send(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    /// A whole request for the profile.
    pub fn profile_request(&self) -> String {
        format!("GET /{}/profile.json HTTP/1.1\r\nHost: {}\r\n\r\n", self.token, self.host)
    }

    /// How many entries the server has in a folder of `/proc`, such as `fd` or `task`.
    pub fn count(&self, folder: &str) -> usize {
        fs::read_dir(format!("/proc/{}/{folder}", self.server.id())).unwrap().count()
    }

    /// The head and the body of the response.
    fn raw(&self, request: &str) -> (String, String) {
        let mut response = String::new();
        self.send(request).read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.into(), body.into())
    }

    pub fn request(&self, method: &str, resource: &str, rest: &str) -> (String, String) {
        self.raw(&format!("{method} /{}/{resource} HTTP/1.1\r\nHost: {}\r\n{rest}", self.token, self.host))
    }

    pub fn profile(&self) -> ProfileFile {
        ProfileFile::from_bytes(self.request("GET", "profile.json", "\r\n").1.as_bytes())
    }

    /// A call about the library `app`, unless `body` names another.
    pub fn call(&self, resource: &str, mut body: Value) -> Value {
        for (key, value) in [("debugName", "app"), ("debugId", BREAKPAD_ID)] {
            body.as_object_mut().unwrap().entry(key).or_insert(value.into());
        }
        let body = body.to_string();
        let (head, reply) = self.request("POST", resource, &format!("Content-Length: {}\r\n\r\n{body}", body.len()));
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        serde_json::from_str(&reply).unwrap()
    }
}

/// A script for `BROWSER`. It writes its argument to the file `argument`, and then where that page leads to `url`.
pub fn fake_browser() -> String {
    let script = r#"cd "${0%/*}"; printf %s "$1" > argument
        printf %s "$(sed -n 's/.*http-equiv="refresh" content="0;url=\([^"]*\)".*/\1/p' "$1")" > part; mv part url"#;
    fs::write("browser", script).unwrap();
    format!("sh {}/browser", env::current_dir().unwrap().display())
}

/// Waits for the fake browser, and gives the path of the page that it got and the URL in it.
pub fn wait_for_browser(server: &mut Running) -> (PathBuf, String) {
    let url = server.wait_until("the browser", || fs::read_to_string("url").ok());
    (fs::read_to_string("argument").unwrap().into(), url)
}

/// `profiler open` with the fake browser, and with folders `home` and `tmp` of its own.
fn open_with_browser(options: &str) -> Child {
    server().save("p.json");
    let folder = |name: &str| {
        fs::create_dir_all(name).unwrap();
        fs::canonicalize(name).unwrap()
    };
    let command = profiler(&format!("open p.json {options}")).env("BROWSER", fake_browser());
    command.env("HOME", folder("home")).env("TMPDIR", folder("tmp"))
}

fn the_browser_gets_the_url_in_a_private_page() {
    let mut served = Served::start(open_with_browser(""));
    let (page, url) = wait_for_browser(&mut served.server);
    assert!(!page.to_str().unwrap().contains(&served.token), "the token is in the command line: {page:?}");
    assert_eq!(url, served.url);
    assert_eq!(page.parent().unwrap(), fs::canonicalize("tmp").unwrap());
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    served.raw("GET /guess/profile.json HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert!(page.exists(), "a request without the token removed the page");
    assert_eq!(served.profile().markers("query").len(), 200);
    assert!(!page.exists());
    let port = served.host.split_once(':').unwrap().1;
    fails(&format!("open p.json --port {port}"), 1, "Address already in use");
    fails("open browser", 1, "not a JSON profile");
    served.server.signal(libc::SIGINT);
    assert!(served.server.wait().stderr.contains("Chrome and Firefox ask"));
}

fn the_page_goes_however_the_server_ends() {
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let mut server = open_with_browser("").spawn();
        let (page, _) = wait_for_browser(&mut server);
        assert!(page.exists());
        server.signal(signal);
        server.wait().assert_signal(signal);
        shell(r#"while [ -n "$(ls tmp)" ]; do sleep 0.01; done; rm url"#);
    }
}

fn the_page_is_where_a_snap_can_read_it() {
    fs::create_dir_all("home/snap").unwrap();
    let mut server = open_with_browser("").spawn();
    let (page, _) = wait_for_browser(&mut server);
    assert_eq!(page.parent().unwrap(), fs::canonicalize("home").unwrap());
    assert!(!page.file_name().unwrap().to_str().unwrap().starts_with('.'));
}

fn the_page_escapes_the_url() {
    let awkward = Path::new("a \"b\" $c %s");
    fs::create_dir(awkward).unwrap();
    let mut server = open_with_browser("--viewer https://viewer.invalid/\"><b>&lt;").env("TMPDIR", awkward).spawn();
    let (page, url) = wait_for_browser(&mut server);
    assert!(url.starts_with("https://viewer.invalid/&quot;&gt;&lt;b&gt;&amp;lt;/from-url/"), "{url}");
    assert!(page.is_absolute() && !fs::read_to_string(page).unwrap().contains("<b>"));
}

fn without_a_page_the_browser_is_not_started() {
    let mut served = Served::start(open_with_browser("").env("TMPDIR", "missing"));
    assert_eq!(served.profile().markers("query").len(), 200);
    served.server.signal(libc::SIGINT);
    let ending = served.server.wait();
    assert!(ending.stderr.contains("cannot write a page for the browser"), "{ending}");
    assert!(ending.stderr.contains("Open this URL") && !Path::new("argument").exists(), "{ending}");
}

fn the_browser_of_record_has_no_blocked_signals() {
    let program = support::target::words(env::current_exe().unwrap());
    let record = profiler("record --capacity 16MiB --").args(program).args([AS_PROGRAM, "exit"]);
    // Not a script, since a shell may reset its mask.
    let mut record = record.env("BROWSER", "sed -n /^SigBlk/wmask /proc/self/status").spawn();
    let mask = record.wait_until("the browser", || fs::read_to_string("mask").ok().filter(|line| line.ends_with('\n')));
    assert_eq!(mask, "SigBlk:\t0000000000000000\n");
}

fn only_loopback_with_the_token_is_answered() {
    server().save("p.json");
    let served = Served::start(profiler("open p.json"));
    let Served { host, token, .. } = &served;
    assert!(token.len() == 32 && *token != Served::start(profiler("open p.json")).token);

    let port: u16 = host.split_once(':').unwrap().1.parse().unwrap();
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(sockets.contains(&format!(" 0100007F:{port:04X} 00000000:0000 0A")), "it listens on more than loopback");

    let file = format!("/{token}/profile.json");
    for (path, host, status) in [
        (file.as_str(), "Host: localhost:1\r\n", 200),
        (&file, "Host: rebound.invalid\r\n", 421),
        (&file, "Host: 127.0.0.1.rebound.invalid:80\r\n", 421),
        (&file, "", 421),
        ("/profile.json", "Host: localhost\r\n", 404),
        ("//profile.json", "Host: localhost\r\n", 404),
        (&format!("/{}/profile.json", "0".repeat(32)), "Host: localhost\r\n", 404),
        (&format!("/{token}/../p.json"), "Host: localhost\r\n", 404),
    ] {
        let (head, body) = served.raw(&format!("GET {path} HTTP/1.1\r\n{host}\r\n"));
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{path} {host}: {head}");
        assert_eq!(head.contains("Access-Control-Allow-Origin: *"), status != 421 && path.contains(token));
        assert_eq!(body.contains("query"), status == 200);
    }
    let (preflight, _) = served.request("OPTIONS", "asm/v1", "Access-Control-Request-Headers: user-agent\r\n\r\n");
    assert!(preflight.contains("Access-Control-Allow-Headers: user-agent"), "{preflight}");
}

fn requests_are_bounded() {
    server().save("p.json");
    let served = Served::start(profiler("open p.json"));
    let _idle = TcpStream::connect(&served.host).unwrap();
    for (rest, status) in [
        ("Content-Length: 1000000000\r\n\r\n", 413),
        ("Content-Length: -1\r\n\r\n", 400),
        ("Transfer-Encoding: chunked\r\n\r\n", 411),
        (&format!("Padding: {}", "x".repeat(20_000)), 431),
        ("\0\r\n\r\n", 400),
    ] {
        let (head, _) = served.request("POST", "asm/v1", rest);
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
    }
    assert!(served.call("asm/v1", json!({}))["error"].as_str().unwrap().contains("startAddress"));
}

/// No stalled connection ends or moves on, so a server that waited for one would never answer.
fn stalled_connections_hold_up_no_request() {
    server().save("p.json");
    // The profile must not fit into a socket's buffers.
    let padded = fs::read_to_string("p.json").unwrap() + &" ".repeat(8 << 20);
    fs::write("p.json", &padded).unwrap();
    let served = Served::start(profiler("open p.json"));
    let (threads, descriptors) = (served.count("task"), served.count("fd"));
    let request = served.profile_request();
    let start_download = || {
        let stream = served.send(&request);
        stream.peek(&mut [0]).unwrap();
        stream
    };

    let mut stalled = Vec::from_iter((0..40).map(|_| start_download()));
    let mut download = start_download();
    let half_a_body = "POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{";
    for text in ["", "GET /", half_a_body, "GET /refused HTTP/1.1\r\n\r\n"] {
        stalled.extend((0..100).map(|_| served.send(text)));
    }
    let (first_half, second_half) = request.split_at(20);
    let mut slow = served.send(first_half);
    assert!(served.raw(&request).1 == padded);
    assert!(served.count("task") <= threads && served.count("fd") <= descriptors + 65);

    slow.write_all(second_half.as_bytes()).unwrap();
    slow.shutdown(Shutdown::Write).unwrap();
    for stream in [&mut slow, &mut download] {
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.ends_with(&padded), "a slow client got only {} bytes", response.len());
    }
}

fn idle_connections_make_way_when_descriptors_run_out() {
    server().save("p.json");
    let limited = here("sh").args(["-c", "ulimit -n 16; exec \"$@\"", "sh"]).args(support::target::words(PROFILER));
    let served = Served::start(limited.args(["open", "p.json"]));
    let _idle = Vec::from_iter((0..200).map(|_| served.send("")));
    assert_eq!(served.profile().markers("query").len(), 200);
}

/// An instruction without spaces, the name of its target and the prefixes of hex numbers, which tools write differently.
fn normalised(text: &str) -> String {
    text.split('<').next().unwrap().to_lowercase().replace("0x", "").replace(' ', "")
}

fn assembly_matches_objdump() {
    let hot = native::build_symbolicated();
    let served = Served::start(profiler("open p.json"));
    let start = hot.0[0].0;
    let request = json!({ "startAddress": format!("{start:#x}"), "size": "0x1", "continueUntilFunctionEnd": true });
    let reply = served.call("asm/v1", request.clone());
    let ours = reply["instructions"].as_array().unwrap().iter();
    let ours = Vec::from_iter(ours.map(|one| (start + one[0].as_u64().unwrap(), normalised(one[1].as_str().unwrap()))));
    assert_eq!(ours, Vec::from_iter(hot.0.iter().map(|(address, text)| (*address, normalised(text)))));
    assert!(ours.len() > 10);

    let data = served.call("asm/v1", json!({ "startAddress": "0x0", "size": "0xffffffff" }));
    assert!(data["error"].as_str().unwrap().contains("no machine code"), "{data}");
    native::rebuild();
    assert!(served.call("asm/v1", request)["error"].as_str().unwrap().contains("rebuilt"));
}

fn only_files_that_the_binary_names_are_served() {
    let hot = native::build_symbolicated();
    let folder = env::current_dir().unwrap().display().to_string();
    // The profile names the secret, but the binary does not.
    shell("echo hunter2 > secret; sed 's|/app\\.c\"|/secret\"|' p.json > forged.json; grep -q secret forged.json");
    let served = Served::start(profiler("open forged.json"));
    let offset = format!("{:#x}", hot.address_of("imul"));
    let request = |file: &str| json!({ "moduleOffset": offset, "file": format!("{folder}/{file}") });
    let refusal = |request| served.call("source/v1", request)["error"].as_str().unwrap().to_owned();

    assert_eq!(served.call("source/v1", request("app.c"))["source"], native::SOURCE);
    assert!(refusal(request("secret")).contains("does not name"));
    assert!(refusal(request("app.c/../secret")).contains("does not name"));
    let mut other_library = request("app.c");
    other_library["debugId"] = "0".repeat(33).into();
    assert!(refusal(other_library).contains("no library"));
    native::rebuild();
    assert!(refusal(request("app.c")).contains("rebuilt"));
}

fn the_standard_library_comes_from_the_toolchain_of_its_commit() {
    let hot = native::build();
    let library = format!("/rustc/{}/library", "0123456789".repeat(4));
    native::compile(&format!("-fdebug-prefix-map=\"$PWD\"={library}"));
    let install = |name: &str, commit: &str| {
        let rustlib = format!("rustup/toolchains/{name}/lib/rustlib");
        fs::create_dir_all(format!("{rustlib}/src/rust/library")).unwrap();
        fs::write(format!("{rustlib}/src/rust/library/app.c"), name).unwrap();
        let manifest = format!("[pkg.rustc]\nversion = \"1.95.0 ({commit} 2026-04-14)\"\n");
        fs::write(format!("{rustlib}/multirust-channel-manifest.toml"), manifest).unwrap();
    };
    let served = Served::start(profiler("open bare.json").env("RUSTUP_HOME", "rustup"));
    let request =
        json!({ "moduleOffset": format!("{:#x}", hot.address_of("imul")), "file": format!("{library}/app.c") });
    install("nightly", "abcdefabc");
    assert!(served.call("source/v1", request.clone())["error"].as_str().unwrap().contains("component add rust-src"));
    install("stable", "012345678");
    assert_eq!(served.call("source/v1", request)["source"], "stable");
}

fn the_viewer_loads_and_annotates() {
    let hot = native::build_symbolicated();
    // Installs the viewer's command. `Viewer` itself allows it no requests, not even on loopback.
    drop(Viewer::load("p.json"));
    let script =
        target_dir("profiler-cli-0.10.0").join("node_modules/@firefox-devtools/profiler-cli/dist/profiler-cli.js");
    let served = Served::start(profiler("open p.json"));
    let base = format!("http://{}/{}", served.host, served.token);
    let only_our_server = format!(
        "data:text/javascript,const f=fetch;globalThis.fetch=(u,o)=>\
         (String(u).startsWith('{base}/')&&f(u,o))||Promise.reject(Error('not our server: '+u))"
    );
    let sockets = tempfile::tempdir().unwrap();
    let cli = |arguments: &[&str]| {
        let node = here("node").args(["--import", &only_our_server]).args([&script]).args(arguments);
        node.args(["--session", "t"]).env("PROFILER_CLI_SESSION_DIR", sockets.path())
    };
    let mut daemon = cli(&["--daemon", &served.url]).spawn();
    let log = daemon.wait_until("the viewer to load the profile", || {
        let log = fs::read_to_string(sockets.path().join("t.log")).ok();
        log.filter(|log| log.contains("Profile loaded successfully") || log.contains("Failed to load profile"))
    });
    assert!(log.contains("Profile loaded successfully"), "{log}");
    let query = |query: &str| -> Value {
        let ending = cli(&Vec::from_iter(query.split(' '))).args(["--json"]).run();
        serde_json::from_str(&ending.assert_success().stdout).unwrap()
    };
    let functions = query("thread functions --thread t-0 --search cube");
    let handle = functions["functions"][0]["functionHandle"].as_str().unwrap();
    let annotation = query(&format!("function annotate {handle} --mode all --symbol-server {base}"));
    let row = |rows: &Value, key: &str, value: u64| {
        let row = rows.as_array().into_iter().flatten().find(|row| row[key] == value);
        row.unwrap_or_else(|| panic!("no {key} {value}: {annotation}")).clone()
    };
    let instruction = row(&annotation["asmAnnotations"][0]["instructions"], "address", hot.address_of("imul"));
    assert!(instruction["decodedString"].as_str().unwrap().starts_with("imul") && instruction["selfSamples"] == 30);
    let line = row(&annotation["srcAnnotation"]["lines"], "lineNumber", 2);
    assert!(line["sourceText"].as_str() == native::SOURCE.lines().nth(1) && line["selfSamples"] == 30, "{line}");
}
