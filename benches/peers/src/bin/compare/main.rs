//! Measures the profiler beside its floors and its peers, and prints Markdown tables.
//!
//! With no arguments it runs every section, each in a process of its own; otherwise those that are named.

mod allocator;
mod chart;
mod control;
mod events;
mod export;
mod measure;
mod mixed;
mod stacks;
mod threads;
mod tracy;

use std::process::{Command, ExitCode};

const SECTIONS: [(&str, fn()); 8] = [
    ("events", events::run),
    ("mixed", mixed::run),
    ("stacks", stacks::run),
    ("threads", threads::run),
    ("size", control::size),
    ("latency", control::latency),
    ("control", control::calls),
    ("export", export::run),
];

fn main() -> ExitCode {
    let names: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = names.iter().find(|name| !SECTIONS.iter().any(|section| section.0 == *name)) {
        eprintln!("no section `{unknown}`; there are: {}", SECTIONS.map(|section| section.0).join(", "));
        return ExitCode::from(2);
    }
    for (name, run) in
        SECTIONS.into_iter().filter(|section| names.is_empty() || names.iter().any(|name| name == section.0))
    {
        if std::env::var_os("COMPARE_SECTION").is_some() {
            run();
            // SAFETY: skips only exit handlers; Tracy's would wait for its viewer.
            unsafe { libc::_exit(0) };
        }
        let mut section = Command::new(std::env::current_exe().expect("no path to this program"));
        section.arg(name).env("COMPARE_SECTION", "1").env(tracy::PORT, tracy::free_port().to_string());
        if !section.status().is_ok_and(|status| status.success()) {
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
