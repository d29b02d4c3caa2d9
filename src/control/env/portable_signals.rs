//! Stands in for `signals` on the portable back end, where `values::signal` refuses every signal.

use std::ffi::c_int;

use crate::Config;

pub(super) fn set_start(_signal: c_int, _: Config) {}

pub(super) fn listen(_name: &str, _signal: Option<c_int>) {}
