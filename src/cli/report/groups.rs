//! `report --by thread` and `--by cpu`

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Report, function_table};
use crate::analysis::call_tree::{CallTree, FunctionTime};
use crate::analysis::groups::{by_cpu, by_thread};
use crate::cli::WrongCall;
use crate::cli::terminal::{Page, Show, duration, percent};
use crate::profile::timeline::{Time, Timeline};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum By {
    Thread,
    Cpu,
}

#[derive(Serialize)]
pub struct Groups<'a> {
    time: Time,
    total_ms: f64,
    groups: Vec<Group<'a>>,
}

#[derive(Serialize)]
struct Group<'a> {
    name: String,
    total_ms: f64,
    functions: Vec<FunctionTime<'a>>,
    omitted_functions: usize,
}

pub fn split<'a>(timeline: &'a Timeline, by: By, options: &Report) -> Result<Groups<'a>> {
    let weights = match by {
        By::Thread => by_thread(timeline, options.time),
        By::Cpu => {
            ensure!(options.time == Time::Cpu, WrongCall("only `--time cpu` can be split by CPU".into()));
            let weights = by_cpu(timeline)?;
            ensure!(!weights.is_empty(), "the profile has no samples with a known CPU; was sampling off?");
            weights
        }
    };
    let groups = Vec::from_iter(weights.into_iter().map(|(name, weights)| {
        let mut functions = CallTree::new(&timeline.stacks, &weights).functions();
        Group { name, total_ms: weights.total_ms(), omitted_functions: options.select(&mut functions), functions }
    }));
    Ok(Groups { time: options.time, total_ms: groups.iter().map(|group| group.total_ms).sum(), groups })
}

impl Show for Groups<'_> {
    fn show(&self, page: &mut Page) {
        for Group { name, total_ms, functions, omitted_functions } in &self.groups {
            let (time, share) = (self.time.name(), percent(*total_ms, self.total_ms));
            if functions.is_empty() && *omitted_functions == 0 {
                page.heading(format_args!("{name}: no samples of {time}"));
                continue;
            }
            page.heading(format_args!("{name}: {} of {time} ({share})", duration(*total_ms)));
            function_table(page, functions, *total_ms);
            page.omitted(*omitted_functions);
        }
    }
}
