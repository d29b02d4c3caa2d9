//! What a suspension costs beside a bare one on tokio, and what an axum service loses to `TowerLayer`. Contenders take
//! turns in many short rounds, with the default settings and so with the sampler on.

mod rounds;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use profiler::{Config, TowerLayer};
use tokio::runtime::{Builder, Runtime};

use rounds::compare;

fn suspensions(title: &str, target: &str) -> std::io::Result<()> {
    let runtime = Builder::new_current_thread().build()?;
    let [(bare, _), (ours, ratio)] = compare(600, [&mut || rounds::bare(&runtime), &mut || rounds::profiled(&runtime)]);
    println!("  {title:<22}{bare:>9.1}{ours:>9.1}{:>9.2}  {target}", ratio - 1.0);
    Ok(())
}

const CONNECTIONS: usize = 16;

fn serve(runtime: &Runtime, wrap: fn(Router) -> Router) -> std::io::Result<Vec<TcpStream>> {
    let at_once = async |Path(id): Path<u64>| format!("item {id}");
    let after_a_wait = async |Path(id): Path<u64>| {
        _ = tokio::spawn(async {}).await;
        format!("item {id}")
    };
    // An allocation for each row would make the time depend on the layout of the heap, by more than is being measured.
    let page = async |Path(id): Path<u64>| {
        let mut page = Vec::with_capacity(4096);
        (0..200).for_each(|row| _ = write!(page, "<p>{:.2}", (id * row) as f64 * 9.97));
        page
    };
    let routes = Router::new()
        .route("/page/{id}", get(page))
        .route("/now/{id}", get(at_once))
        .route("/later/{id}", get(after_a_wait));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address: SocketAddr = listener.local_addr()?;
    runtime.spawn(axum::serve(listener, wrap(routes)).into_future());
    let connect = |_| {
        let connection = TcpStream::connect(address)?;
        connection.set_nodelay(true).and(connection.set_nonblocking(true)).map(|()| connection)
    };
    (0..CONNECTIONS).map(connect).collect()
}

/// Spins, because waking a client that sleeps would cost the server more than all that is being measured.
fn receive(connection: &mut TcpStream, response: &mut [u8]) {
    loop {
        match connection.read(response) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            result => return assert!(result.is_ok_and(|len| len != 0), "the server has hung up"),
        }
    }
}

/// Keeps a request under way on each connection, so that the server is never idle. Returns the time for each request.
fn load(connections: &mut [TcpStream], path: &str) -> f64 {
    const TURNS: usize = 25;
    let (request, mut response) = (format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"), [0; 4096]);
    let start = Instant::now();
    for turn in 0..=TURNS {
        for connection in &mut *connections {
            if turn != 0 {
                receive(connection, &mut response);
            }
            if turn != TURNS {
                connection.write_all(request.as_bytes()).expect("the server has hung up");
            }
        }
    }
    start.elapsed().as_nanos() as f64 / (TURNS * CONNECTIONS) as f64
}

fn requests() -> std::io::Result<()> {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut bare = serve(&runtime, |routes| routes)?;
    // Any layer makes axum box and clone each route once more.
    let mut empty = serve(&runtime, |routes| routes.layer(tower_layer::Identity::new()))?;
    let mut layered = serve(&runtime, |routes| routes.layer(TowerLayer::new()))?;
    println!("\n{:<24}{:>9}{:>9}{:>9}  throughput lost (target: 3%)", "a request, ns", "bare", "empty", "ours");
    for (title, path) in
        [("answered at once", "/now/7"), ("with one suspension", "/later/7"), ("with a 2 KB page", "/page/7")]
    {
        let [(bare, _), (empty, to_empty), (ours, to_ours)] = compare(
            1000,
            [&mut || load(&mut bare, path), &mut || load(&mut empty, path), &mut || load(&mut layered, path)],
        );
        let [to_empty, to_ours, beyond] =
            [to_empty, to_ours, to_ours / to_empty].map(|ratio| 100.0 * (1.0 - 1.0 / ratio));
        println!(
            "  {title:<22}{bare:>9.0}{empty:>9.0}{ours:>9.0}  empty {to_empty:.1}%, ours {to_ours:.1}%, ours beyond empty {beyond:.1}%"
        );
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("{:<24}{:>9}{:>9}{:>9}", "a suspension, ns", "bare", "profiled", "added");
    suspensions("not recording", "bare suspensions (target: 0)")?;
    profiler::start(Config::default().awaits(false))?;
    suspensions("with awaits off", "")?;
    drop(profiler::stop()?);
    profiler::start(Config::default())?;
    suspensions("with stacks and wakes", "(target: 2, and aim for 1)")?;
    requests()?;
    assert_eq!(profiler::stop()?.stats().dropped(), 0);
    Ok(())
}
