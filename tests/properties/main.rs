//! Runs the checks of fuzz/ on seeded random inputs, and on each kind of input that has once failed them.

#[path = "../../fuzz/checks/mod.rs"]
mod checks;
mod findings;
mod random;
#[cfg(all(not(portable), target_arch = "x86_64"))]
mod walker;

fn main() -> std::process::ExitCode {
    support::main([
        findings::tests(),
        random::tests(),
        #[cfg(all(not(portable), target_arch = "x86_64"))]
        walker::tests(),
    ])
}
