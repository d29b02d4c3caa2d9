//! Questions that can be asked of a profile. Nothing here prints.
