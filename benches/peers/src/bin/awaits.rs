//! A suspension on tokio: bare, as a task of ours, and with dial9's events for polls and wakes, which have no stacks.
//!
//! `RUSTFLAGS="--cfg tokio_unstable" cargo run --release --features dial9 --bin awaits`

#[path = "../../../awaits/rounds.rs"]
mod rounds;

use dial9::{Dial9HandleTokioExt, Dial9TokioHandle, DiskBuffer, TokioAttachOptions};
use tokio::runtime::Builder;

use rounds::{answer, ask, bare, compare, ping_pong, profiled};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let recorder =
        dial9::recorder(DiskBuffer::builder().base_path(folder.path()).max_total_size(64 << 20).build()?).build();
    let options = TokioAttachOptions::builder().task_tracking_enabled(true).build();
    let traced = recorder.handle().attach_tokio_runtime(Builder::new_current_thread(), options)?;
    let plain = Builder::new_current_thread().build()?;
    let mut with_dial9 = || {
        ping_pong(&traced, |asker, answerer| {
            let handle = Dial9TokioHandle::current();
            (handle.spawn(ask(asker)), handle.spawn(answer(answerer)))
        })
    };

    profiler::start(profiler::Config::default())?;
    let results = compare(600, [&mut || bare(&plain), &mut || profiled(&plain), &mut with_dial9]);
    assert!(profiler::stop()?.stats().kept() > 0, "we have recorded nothing");
    let sizes = std::fs::read_dir(folder.path())?.map(|entry| Ok(entry?.metadata()?.len()));
    assert!(sizes.sum::<std::io::Result<u64>>()? > 1 << 20, "dial9 has recorded nothing");
    for (name, (ns, ratio)) in ["bare", "ours", "dial9"].into_iter().zip(results) {
        println!("{name:<8}{ns:>8.1} ns{:>8.2} bare suspensions added", ratio - 1.0);
    }
    Ok(())
}
