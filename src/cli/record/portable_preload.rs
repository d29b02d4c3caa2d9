//! Replaces the folder `preload` on the portable back end, where only a program that links the crate is recorded.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Libraries;

pub enum Preload {}

impl Preload {
    pub fn install(_: Result<Libraries, &str>) -> Result<Self> {
        bail!("only on Linux can a program be recorded without a change")
    }

    pub fn add_to(&self, _: &mut Command, _samples_memory: bool) {}
}

#[derive(Default)]
pub struct Unrecorded {}

impl Unrecorded {
    pub fn look(&mut self, _command: u32, _recorded: &HashSet<u32>) {}

    pub fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

pub struct HeldFiles {}

impl HeldFiles {
    pub fn new() -> Self {
        Self {}
    }

    pub fn look(&mut self, _running: &HashSet<u32>) {}

    pub fn offer_to(&self, _: &mut crate::Profile) {}
}

pub fn name_folder(_: &mut Command, _scratch: &Path, _is_cargo: bool) {}

pub fn why_not_recorded(_program: &OsStr) -> Option<String> {
    None
}

pub fn cpu_time_of_children() -> Option<Duration> {
    None
}
