//! A service that is profiled, pushed and scraped for an hour. Each request has a trace id and a span name of its own,
//! allocates, and waits for a timer and for a lock. Threads come and go.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{fs, thread};

use axum::extract::Path;
use profiler::locks::Mutex;
use profiler::{Config, TowerLayer, scope};

const CLIENTS: u64 = 8;
const MINUTE: Duration = Duration::from_secs(60);

async fn item(Path(id): Path<u64>) -> String {
    static TOTAL: Mutex<u64> = Mutex::new(0);
    tokio::time::sleep(Duration::from_millis(1)).await;
    scope!(&format!("item {id}"));
    let numbers = Vec::from_iter(0..black_box(2000 + id % 2000));
    let mut total = TOTAL.lock();
    *total = numbers.iter().fold(*total, |sum, &number| black_box(sum ^ number));
    total.to_string()
}

fn get(address: SocketAddr, path: &str, trace: u64) {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), Vec::new());
    let head =
        format!("GET {path} HTTP/1.0\r\nHost: localhost\r\ntraceparent: 00-{trace:032x}-{trace:016x}-01\r\n\r\n");
    stream.write_all(head.as_bytes()).and_then(|()| stream.read_to_end(&mut reply)).unwrap();
    assert_eq!(&reply[9..12], b"200", "{}", String::from_utf8_lossy(&reply));
}

/// In mebibytes.
fn memory(key: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

pub fn run(store: &str) {
    let folder = tempfile::tempdir().unwrap();
    profiler::start(Config::production().window_folder(folder.path()).listen("127.0.0.1:0").push(store)).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (service, endpoint) = (listener.local_addr().unwrap(), profiler::status().listening_on().unwrap());
    let app = axum::Router::new().route("/item/{id}", axum::routing::get(item)).layer(TowerLayer::new());
    runtime.spawn(axum::serve(listener, app).into_future());
    for client in 1..=CLIENTS {
        thread::spawn(move || {
            for first in (client << 32..).step_by(100) {
                let requests = move || {
                    for id in first..first + 100 {
                        get(service, &format!("/item/{id}"), id);
                        thread::sleep(Duration::from_millis(20));
                    }
                };
                thread::spawn(requests).join().unwrap();
            }
        });
    }
    let (began, minutes) = (Instant::now(), std::env::var("MINUTES").map_or(60, |minutes| minutes.parse().unwrap()));
    let scraper = thread::spawn(move || {
        let paths = ["profile?seconds=14", "allocs", "mutex", "block", "goroutine", "firefox"].iter().cycle();
        for path in paths.take_while(|_| began.elapsed() < MINUTE * minutes) {
            get(endpoint, &format!("/debug/pprof/{path}"), 1);
        }
    });

    println!("minute   anonymous MiB   file MiB   descriptors   pushed");
    for minute in 1..=minutes {
        thread::sleep((MINUTE * minute).saturating_sub(began.elapsed()));
        let (descriptors, pushed) = (fs::read_dir("/proc/self/fd").unwrap().count(), profiler::status().pushed());
        println!("{minute:>6} {:>15.1} {:>10.1} {descriptors:>13} {pushed:>8}", memory("RssAnon:"), memory("RssFile:"));
    }
    scraper.join().unwrap();
    drop(profiler::stop().unwrap());
}
