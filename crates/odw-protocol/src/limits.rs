//! The wire's limits. They are published to subscribers, so tightening one breaks their clients.

use crate::Millis;

/// The longest signed string.
pub const BODY_MAX_BYTES: usize = 4_000;
/// The longest socket message or HTTP request body.
pub const MESSAGE_MAX_BYTES: usize = 64 * 1024;
/// The most arrays and objects that may enclose a value.
pub const NESTING_MAX_LEVELS: usize = 32;
/// How far a signed time may be from the relay's.
pub const SKEW_MAX_MS: Millis = 300_000;
/// The sliding window of the rate and edge limits.
pub const RATE_WINDOW_MS: Millis = 10_000;
/// Accepted frames per window, key and conversation, unless the carrier sets another figure.
pub const RATE_DEFAULT_FRAMES: u32 = 30;
/// Connections and registry posts per window and address, and CALLs per window and key, by default.
pub const EDGE_DEFAULT_REQUESTS: u32 = 100;
/// How long a call rings.
pub const RING_MAX_MS: Millis = 120_000;
/// How long a line stays open without a frame.
pub const IDLE_MAX_MS: Millis = 3_600_000;
/// How often the relay pings a socket.
pub const PING_EVERY_MS: Millis = 5_000;
/// How long a socket may be silent.
pub const SILENCE_MAX_MS: Millis = 30_000;
/// The longest note between an agent and its supervisor, in base64.
pub const NOTE_MAX_BYTES: usize = 32 * 1024;
/// The most receipts that one request may show to a restored relay.
pub const RECEIPTS_MAX_PER_POST: usize = 200;
/// The most axes that one desk shows at a time.
pub const AXES_MAX_PER_DESK: usize = 100;
/// The most rows in one page of a list.
pub const PAGE_MAX_ROWS: usize = 500;
/// How long a request's head may take to arrive, and then its body. An idle connection is closed after this too.
pub const REQUEST_MAX_MS: Millis = 10_000;
/// The longest wait of a long poll.
pub const WAIT_MAX_MS: Millis = 30_000;
