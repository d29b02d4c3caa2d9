//! Stands in for `signals` on the portable back end, where every signal has a problem.

use std::ffi::c_int;

use crate::Config;

pub(super) const NEEDS_LINUX: &str = "starting and saving on a signal need Linux";

pub(super) fn problem(_signal: c_int) -> Option<String> {
    Some(NEEDS_LINUX.to_owned())
}

pub(super) fn listen(_: Config) {}
