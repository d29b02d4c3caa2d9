//! Events from hundreds of call sites, with real work between them. A hot loop hides the cache misses and the
//! mispredicted branches that a program pays for.
//!
//! Each of 256 handlers opens a span, looks a key up in a table of some megabytes, sorts a few numbers, and records a
//! marker. They are called in random order.

use std::collections::HashMap;
use std::hint::black_box;

use profiler::{marker, span};

use crate::measure::{self, interleave, rdtsc, warmed};
use crate::tracy;

const CALLS: u32 = 5_000;
const ROUNDS: usize = 400;
const KEYS: u64 = 50_000;

struct Service {
    names: HashMap<u64, String>,
    random: u64,
}

impl Service {
    fn next(&mut self) -> u64 {
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.random >> 33
    }

    /// `salt` makes each handler's machine code its own. Returns the values for its fields.
    #[inline(always)]
    fn work(&mut self, salt: u64) -> (u64, &str) {
        let mut numbers: [u64; 12] = std::array::from_fn(|_| self.next() ^ salt);
        numbers.sort_unstable();
        let name = &self.names[&(numbers[5] % KEYS)];
        let letters = name.as_bytes();
        (black_box(numbers[0] >> (salt % 24) ^ u64::from(letters[0] ^ letters[letters.len() - 1])), black_box(name))
    }
}

type Handler = fn(&mut Service);

/// 256 handlers. `$body` is a macro that gets the service, a salt, and which of four lists of fields to use.
macro_rules! handlers {
    ($body:ident) => { handlers!($body, 0, [_ _ _]).as_flattened().as_flattened().as_flattened().to_vec() };
    ($body:ident, $salt:expr, [_ $($levels:tt)*]) => {[
        handlers!($body, $salt * 4, [$($levels)*]),
        handlers!($body, $salt * 4 + 1, [$($levels)*]),
        handlers!($body, $salt * 4 + 2, [$($levels)*]),
        handlers!($body, $salt * 4 + 3, [$($levels)*]),
    ]};
    ($body:ident, $salt:expr, []) => {[
        (|service| $body!(service, $salt * 4, 0)) as Handler,
        |service| $body!(service, $salt * 4 + 1, 1),
        |service| $body!(service, $salt * 4 + 2, 2),
        |service| $body!(service, $salt * 4 + 3, 3),
    ]};
}

macro_rules! nothing {
    ($service:ident, $salt:expr, $_:tt) => {
        _ = $service.work($salt)
    };
}

macro_rules! clocks {
    ($service:ident, $salt:expr, $_:tt) => {{
        black_box(rdtsc());
        $service.work($salt);
        black_box([rdtsc(), rdtsc()]);
    }};
}

macro_rules! bare {
    ($service:ident, $salt:expr, $_:tt) => {{
        let _span = span!("handler");
        $service.work($salt);
        marker!("found");
    }};
}

macro_rules! with_tracy {
    ($service:ident, $salt:expr, $_:tt) => {{
        let _span = tracy_client::span!("handler");
        $service.work($salt);
        tracy_client::secondary_frame_mark!("found");
    }};
}

macro_rules! with_fields {
    (@ 0, $id:ident, $name:ident) => { marker!("found", $id) };
    (@ 1, $id:ident, $name:ident) => { marker!("found", $name, is_even = $id % 2 == 0) };
    (@ 2, $id:ident, $name:ident) => { marker!("found", $id, len = $name.len(), $name) };
    (@ 3, $id:ident, $name:ident) => { marker!("found", share = $id as f64 / 7.0, change = $id as i32 - 99) };
    ($service:ident, $salt:expr, $list:tt) => {{
        let _span = span!("handler", request = $service.random, route = "/items");
        let (id, name) = $service.work($salt);
        let _ = name;
        with_fields!(@ $list, id, name);
    }};
}

pub fn run() {
    let _client = tracy_client::Client::start();
    tracy::connect();
    let names = (0..KEYS).map(|key| (key, format!("item {key}").repeat(1 + key as usize % 3))).collect();
    let service = std::cell::RefCell::new(Service { names, random: 1 });
    let round = |handlers: &[Handler]| {
        let service = &mut *service.borrow_mut();
        warmed(CALLS, || handlers[service.next() as usize % handlers.len()](service))
    };
    let all = [handlers!(nothing), handlers!(clocks), handlers!(bare), handlers!(with_fields), handlers!(with_tracy)];
    let before = measure::start_wrapped(measure::config());
    let mut figures = interleave(
        ROUNDS,
        &mut [
            // The CPU is slow for a while after the wait for Tracy.
            ("nothing", &mut || (round(&all[0]), round(&all[0]), round(&all[0])).2),
            ("`span!` and `marker!`", &mut || round(&all[2])),
            ("the same with fields", &mut || round(&all[3])),
            ("three `rdtsc`", &mut || round(&all[1])),
            ("tracy-client", &mut || tracy::drained(|| round(&all[4]))),
        ],
    );
    drop(measure::stop_having(before + 2 * 2 * 2 * u64::from(CALLS) * ROUNDS as u64));
    let work = figures.remove(0);
    measure::subtract(&mut figures, &work);
    measure::print(&format!("Added to a handler of {:.0} ns, one of {}", work.median, all[0].len()), "ns", &figures);
}
