//! Stands in for the rest of this folder on the portable back end, which handles no crash.

pub(super) fn install() {}

pub(super) fn uninstall() {}

pub(super) fn reset_after_fork() {}

pub(super) fn settle_if_due() {}

pub(crate) fn settle_now() {}
