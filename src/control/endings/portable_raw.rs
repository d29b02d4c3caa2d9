//! The portable back end writes no raw recording.

pub(super) fn write_for_now() {}

pub(super) fn let_go_of_buffer() {}

pub(super) fn keep() {
    crate::os::stderr::say(b"profiler: the output is not saved, and this system keeps no raw recording\n");
}

pub(super) fn write_if_there_is_no_keeper(_: &crate::recording::session::Session, _: &std::path::Path) {}

pub(super) fn remove() {}

pub(super) fn end() {}

#[cfg(unix)]
pub(super) fn forget() {}
