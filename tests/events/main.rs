//! Black-box tests of recording, control and export, most with the sampler off. Each has a process of its own.

mod address_space;
mod anywhere;
mod attribution;
mod bounded;
mod builds;
mod bursts;
mod control;
mod coroutines;
mod deferral;
mod export;
mod fields;
mod filters;
#[cfg(not(portable))]
mod generated_code;
mod hostile;
mod libraries;
#[cfg(target_env = "gnu")]
mod library_files;
#[cfg(target_env = "gnu")]
mod loaders;
mod locks;
mod markers;
mod memory;
#[cfg(target_env = "gnu")]
mod names;
mod payloads;
mod quick_ways;
mod saving;
mod signals;
#[cfg(all(target_env = "gnu", not(portable)))]
mod slewing;
mod span_room;
mod spans;
mod stacks;
#[cfg(target_arch = "x86_64")]
mod steps;
mod tools;
mod unusual_frames;
mod viewer;

fn main() -> std::process::ExitCode {
    support::main([
        address_space::tests(),
        anywhere::tests(),
        attribution::tests(),
        bounded::tests(),
        builds::tests(),
        bursts::tests(),
        control::tests(),
        coroutines::tests(),
        deferral::tests(),
        export::tests(),
        fields::tests(),
        filters::tests(),
        #[cfg(not(portable))]
        generated_code::tests(),
        hostile::tests(),
        libraries::tests(),
        #[cfg(target_env = "gnu")]
        library_files::tests(),
        #[cfg(target_env = "gnu")]
        loaders::tests(),
        locks::tests(),
        markers::tests(),
        memory::tests(),
        #[cfg(target_env = "gnu")]
        names::tests(),
        payloads::tests(),
        quick_ways::tests(),
        saving::tests(),
        signals::tests(),
        #[cfg(all(target_env = "gnu", not(portable)))]
        slewing::tests(),
        span_room::tests(),
        spans::tests(),
        stacks::tests(),
        #[cfg(target_arch = "x86_64")]
        steps::tests(),
        unusual_frames::tests(),
        viewer::tests(),
    ])
}
