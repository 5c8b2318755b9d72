//! The bytes and rules of the ODW wire: canonical JSON, keys, frames, registry documents, the conversation state
//! machine, terms and evidence.
//!
//! The relay, the handset and the offline verifier all drive this crate, so a rule exists once. It never touches a
//! socket, a disk, a clock or a random source: time and randomness arrive as arguments. Bad input returns an error;
//! only our own bugs panic.

mod amount;
mod blind;
mod conversation;
mod dealing;
pub mod document;
pub mod evidence;
pub mod feeds;
mod fields;
mod frame;
mod ids;
mod json;
mod keys;
pub mod limits;
pub mod market;
pub mod message;
mod refusal;
mod seal;
pub mod terms;
pub mod text;
mod transcript;
mod unsealed;
pub mod verb;

pub use amount::{Amount, AmountError};
pub use conversation::{Authority, CloseReason, Conversation, Outcome, Ruling, Standing, State};
pub use dealing::{Confirmation, Done, LiveQuote, Party, Round, Side};
pub use fields::Fields;
pub use frame::{Envelope, Frame, Stamp, VerifiedFrame};
pub use ids::{ChainHash, ConvId, HexError, Nonce, PublicKey, Signature, Tid};
pub use json::{Json, JsonError, Number};
pub use keys::{SecretKey, Verifier};
pub use refusal::Refusal;
pub use seal::{Ciphertext, SealKey};
pub use transcript::{Fault, Step, Transcript};
pub use unsealed::seal_context;

/// A time in milliseconds since the Unix epoch, or a span in milliseconds.
pub type Millis = u64;

/// A day, in milliseconds.
pub const DAY_MS: Millis = 86_400_000;

/// A frame's place in its conversation. The CALL is 1.
pub type Seq = u64;
