//! An axum service on loopback whose requests are slow now and then, for three different reasons, and its clients.
//!
//! ```sh
//! cargo run --release --example service --features tower
//! cargo run --release --features cli -- explain profile.json.gz request
//! ```

use std::error::Error;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::get;
use tokio::sync::Mutex;

const CLIENTS: u64 = 4;
const REQUESTS: u64 = 600;

type Prices = Arc<Mutex<u64>>;

/// It blocks a worker of the runtime.
#[inline(never)]
fn read_settings() {
    thread::sleep(Duration::from_millis(80));
}

/// It holds the lock across an await, so every request for a price has to wait.
async fn refresh_prices(prices: &Prices) {
    let mut price = prices.lock().await;
    tokio::time::sleep(Duration::from_millis(120)).await;
    *price += 1;
}

/// It stands in for a slow service downstream.
async fn check_stock() {
    tokio::time::sleep(Duration::from_millis(200)).await;
}

#[profiler::profile(id)]
async fn item(State(prices): State<Prices>, Path(id): Path<u64>) -> String {
    match id {
        100 => read_settings(),
        250 => refresh_prices(&prices).await,
        400 => check_stock().await,
        _ => {}
    }
    let price = *prices.lock().await;
    format!("item {id} costs {price}")
}

fn shop(address: SocketAddr, client: u64) -> std::io::Result<()> {
    for id in (client..REQUESTS).step_by(CLIENTS as usize) {
        let mut stream = TcpStream::connect(address)?;
        write!(stream, "GET /item/{id} HTTP/1.0\r\n\r\n")?;
        stream.read_to_end(&mut Vec::new())?;
        thread::sleep(Duration::from_millis(3));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    profiler::start(profiler::Config::default().output("profile.json.gz").with_env())?;
    let routes = axum::Router::new().route("/item/{id}", get(item)).layer(profiler::TowerLayer::new());

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    runtime.spawn(axum::serve(listener, routes.with_state(Prices::default())).into_future());
    let clients = Vec::from_iter((0..CLIENTS).map(|client| thread::spawn(move || shop(address, client))));
    for client in clients {
        client.join().map_err(|_| "a client has panicked")??;
    }
    Ok(())
}
