//! The way into the export.

use std::io::{self, Write};

use super::document;
use crate::{Error, Profile};

impl Profile {
    /// Writes the profile as plain JSON. It does its own buffering.
    pub fn write_json(&self, mut out: impl Write) -> Result<(), Error> {
        write(self, &mut out).map_err(Error::io("write the profile", None))
    }
}

/// [`Profile::write_json`], for a caller that says itself what was being done.
pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    document::write(profile, out)
}
