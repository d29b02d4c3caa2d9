//! Black-box tests of every way in which a recorded process ends, and of what it leaves behind.

mod copies;
mod crashes;
mod damage;
mod environment;
mod exits;
mod forks;
mod guest;
mod handlers;
mod kills;
#[cfg(all(target_arch = "x86_64", target_env = "gnu", not(sanitized)))]
mod needed_calls;
mod outputs;
mod overlaps;
mod recording_file;
mod recovery;
mod restarts;
mod shortages;
mod signals;
mod tools;
mod triggers;
mod versions;

fn main() -> std::process::ExitCode {
    support::main([
        copies::tests(),
        crashes::tests(),
        damage::tests(),
        environment::tests(),
        exits::tests(),
        forks::tests(),
        guest::tests(),
        handlers::tests(),
        kills::tests(),
        #[cfg(all(target_arch = "x86_64", target_env = "gnu", not(sanitized)))]
        needed_calls::tests(),
        outputs::tests(),
        overlaps::tests(),
        recording_file::tests(),
        recovery::tests(),
        restarts::tests(),
        shortages::tests(),
        signals::tests(),
        triggers::tests(),
        versions::tests(),
    ])
}
