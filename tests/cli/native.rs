//! A real binary and a profile of it, with `objdump` as the oracle for its instructions.

use std::{env, fs};

use serde_json::json;

use crate::fixture::Fixture;
use crate::{need, shell, text};

pub const SOURCE: &str = "volatile long sink;
static inline __attribute__((always_inline)) long cube(long x) { return x * x * x; }
__attribute__((noinline)) void store(long x) { sink = x; }
__attribute__((noipa)) void hot(long n) {
    for (long i = 0; i < n; i++)
        store(cube(i));
}
int main(int count, char **words) { hot(count); }
";
pub const BREAKPAD_ID: &str = "131211101514171618191A1B1C1D1E1F0";
pub const BUILD_ID: &str = "101112131415161718191a1b1c1d1e1f20212223";

/// The instructions of `hot`: address and text.
pub struct Hot(pub Vec<(u64, String)>);

impl Hot {
    pub fn address_of(&self, mnemonic: &str) -> u64 {
        self.0.iter().find(|(_, text)| text.starts_with(mnemonic)).unwrap().0
    }
}

/// Builds `app`, and writes `bare.json` without symbols: 30 ms in the first `imul` of `hot`, 10 ms in `store`.
pub fn build() -> Hot {
    need("objdump");
    fs::write("app.c", SOURCE).unwrap();
    compile("");
    let instructions = |function: &str| {
        let listing = shell(&format!("objdump -M intel --no-show-raw-insn --disassemble={function} app"));
        Vec::from_iter(listing.lines().filter_map(|line| {
            let (address, text) = line.trim().split_once(":\t")?;
            Some((u64::from_str_radix(address, 16).ok()?, text.to_owned()))
        }))
    };
    let hot = Hot(instructions("hot"));

    let mut fixture = Fixture::new();
    let path = env::current_dir().unwrap().join("app");
    fixture.json["libs"][0] = json!({
        "name": "app", "debugName": "app", "path": path, "debugPath": path, "arch": "x86_64",
        "breakpadId": BREAKPAD_ID, "codeId": BUILD_ID,
    });
    let frame = |address: u64| format!("app+{address:#x}@{address:#x}");
    fixture.sample(&frame(hot.address_of("imul")), 30.0);
    fixture.sample(&format!("{}|{}", frame(hot.address_of("call") + 4), frame(instructions("store")[0].0)), 10.0);
    fixture.extra("Warnings", "Symbols", format!("{} is stripped", path.display()).into());
    fixture.save("bare.json");
    hot
}

/// Also writes `p.json`, with symbols.
pub fn build_symbolicated() -> Hot {
    let hot = build();
    text("symbolicate bare.json --binary app -o p.json");
    hot
}

/// The same code and build id, whatever `flags` do to the debug information.
pub fn compile(flags: &str) {
    shell(&format!("cc -O1 -g -fPIE -pie -Wl,--build-id=0x{BUILD_ID} {flags} app.c -o app"));
}

pub fn rebuild() {
    shell("cc -O0 -g -Wl,--build-id app.c -o app");
}
