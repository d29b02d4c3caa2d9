//! Replaces the folder `preload` on the portable back end, where only a program that links the crate is recorded.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use super::Libraries;
use super::collect::Run;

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

#[derive(Default)]
pub struct HeldFiles {}

impl HeldFiles {
    pub fn look<'a>(&mut self, _running: impl Iterator<Item = &'a Run>) {}

    pub fn offer_to<'a>(&self, _: impl Iterator<Item = &'a mut crate::Profile>) {}
}

pub fn name_folder(_: &mut Command, _scratch: &Path, _is_cargo: bool) {}

pub fn why_not_recorded(_program: &OsStr) -> Option<String> {
    None
}

pub fn cpu_time_of_children() -> Option<Duration> {
    None
}
