//! The outcome of trying to lock a file (`flock`).

use std::fs::TryLockError;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lock {
    Taken,
    HeldByAnother,
    /// The file system or a sandbox does not allow locks.
    Unavailable,
}

impl From<Result<(), TryLockError>> for Lock {
    fn from(tried: Result<(), TryLockError>) -> Self {
        match tried {
            Ok(()) => Self::Taken,
            Err(TryLockError::WouldBlock) => Self::HeldByAnother,
            Err(TryLockError::Error(_)) => Self::Unavailable,
        }
    }
}
