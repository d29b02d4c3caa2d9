//! The file formats that a profile is written in.

pub(crate) mod firefox;
