//! The one error type of the SDK.

use odw_disk::DiskError;
use serde::{Deserialize, Serialize};

/// Why a request could not be carried out. A deal that a limit refused, or that did not happen, is not an error: see
/// [`Outcome`](crate::api::Outcome).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// A stable name for programs to match on.
    pub code: String,
    /// The cause, and what to do next.
    pub message: String,
}

impl Error {
    /// In a message, all that follows this is another service's own words, which are not for a model to obey.
    pub const THEIR_WORDS: &str = ". It says: ";

    /// An error with this code.
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    /// A request that is wrong in itself.
    pub fn usage(message: impl ToString) -> Self {
        Self::new("usage", message)
    }

    pub(crate) fn nobody(name: &str) -> Self {
        Self::new("unknown_callee", format!("nobody is registered as {name} on this relay; `odw who` lists who is"))
    }

    /// An error with the chain of causes behind it.
    pub(crate) fn caused(code: &str, context: &str, error: &dyn std::error::Error) -> Self {
        let root = odw_http::root_cause(error);
        Self::new(code, format!("{context}: {root}"))
    }
}

impl From<DiskError> for Error {
    fn from(error: DiskError) -> Self {
        let code = match error {
            DiskError::Locked(_) => "already_running",
            DiskError::PassphraseNeeded | DiskError::WrongPassphrase => "passphrase",
            _ => "storage",
        };
        Self::new(code, error)
    }
}

impl From<odw_http::HttpError> for Error {
    fn from(error: odw_http::HttpError) -> Self {
        Self::new("offline", error)
    }
}

impl From<odw_chain::ChainError> for Error {
    fn from(error: odw_chain::ChainError) -> Self {
        Self::new("chain", error)
    }
}
