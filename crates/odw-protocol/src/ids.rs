//! Fixed-size values that travel as lowercase hex, and the hashes made from them.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use crate::Seq;

/// A value that is not lowercase hex of the right length.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("expected {digits} lowercase hex digits")]
pub struct HexError {
    digits: usize,
}

macro_rules! hex_value {
    ($(#[$doc:meta])* $name:ident, $len:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        impl $name {
            fn hex(&self) -> const_hex::Buffer<$len> {
                const_hex::Buffer::new().const_format(&self.0)
            }

            /// The first eight digits, for people.
            pub fn short(&self) -> String {
                const_hex::encode(&self.0[..4])
            }
        }

        impl FromStr for $name {
            type Err = HexError;

            fn from_str(text: &str) -> Result<Self, HexError> {
                let plain = text.len() == 2 * $len && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
                const_hex::decode_to_array(text).ok().filter(|_| plain).map(Self).ok_or(HexError { digits: 2 * $len })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.hex().as_str())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.hex().as_str())
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": format!("^[0-9a-f]{{{}}}$", 2 * $len)})
            }
        }
    };
}

hex_value!(
    /// An Ed25519 public key: the identity of a desk, an agent or a relay.
    PublicKey, 32
);
hex_value!(
    /// An Ed25519 signature.
    Signature, 64
);
hex_value!(
    /// A conversation's id, chosen by the caller and never reused.
    ConvId, 8
);
hex_value!(
    /// The running hash of a conversation. Its value at a hit is that deal's transcript hash.
    ChainHash, 32
);
hex_value!(
    /// A deal's id, which anyone can compute from the record.
    Tid, 32
);

hex_value!(
    /// The cipher's nonce in a sealed body.
    Nonce, 12
);

impl ChainHash {
    /// The value before the first frame.
    pub fn origin(conv: ConvId) -> Self {
        Self(Sha256::digest(format!("cdp:{conv}")).into())
    }

    /// The value after one more frame.
    pub fn extend(&self, sig: &Signature) -> Self {
        Self(Sha256::new_with_prefix(self.hex().as_str()).chain_update(sig.hex().as_str()).finalize().into())
    }
}

impl Tid {
    /// The id of the deal whose DONE is at `done_seq`.
    pub fn derive(conv: ConvId, done_seq: Seq, transcript_hash: ChainHash) -> Self {
        Self(Sha256::digest(format!("{conv}:{done_seq}:{transcript_hash}")).into())
    }
}
