//! The same load in Nostr's words (NIP-01): a signed note addressed to the receiver, who subscribes to its own key.

use anyhow::{Result, ensure};
use odw_disk::{random, wall_clock};
use secp256k1::{Keypair, Secp256k1};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    load::{Line, Socket},
    process::Server,
};

pub struct Notes {
    sender: Socket,
    receiver: Socket,
    notes: std::vec::IntoIter<String>,
}

pub async fn lines(server: &Server, count: usize, each: usize) -> Result<Vec<Notes>> {
    let (curve, mut lines) = (Secp256k1::new(), Vec::new());
    for _ in 0..count {
        let key = Keypair::from_seckey_byte_array(&curve, random())?;
        let from = key.x_only_public_key().0.to_string();
        let to = Keypair::from_seckey_byte_array(&curve, random())?.x_only_public_key().0.to_string();
        let note = |n| {
            let (at, tags) = (wall_clock() / 1000, json!([["p", to]]));
            let content =
                format!("QUOTE {n:07} XAU-USD bid 3344.50 offer 3345.50 qty 5 firm, valid until {}", wall_clock());
            let id = Sha256::digest(json!([0, from, at, 1, tags, content]).to_string());
            let (sig, id) = (curve.sign_schnorr_no_aux_rand(&id, &key).to_string(), const_hex::encode(id));
            json!(["EVENT", {"id": id, "pubkey": from, "created_at": at, "kind": 1, "tags": tags, "content": content, "sig": sig}]).to_string()
        };
        let (sender, mut receiver) =
            (Socket::open(&server.address, "/").await?, Socket::open(&server.address, "/").await?);
        receiver.send(json!(["REQ", "line", {"kinds": [1], "#p": [to]}]).to_string()).await?;
        let answer = receiver.text().await?;
        ensure!(answer.starts_with(r#"["EOSE""#), "the subscription was refused: {answer}");
        lines.push(Notes { sender, receiver, notes: (0..each).map(note).collect::<Vec<_>>().into_iter() });
    }
    Ok(lines)
}

impl Line for Notes {
    async fn tell(&mut self) -> Result<bool> {
        let Some(note) = self.notes.next() else { return Ok(false) };
        self.sender.send(note).await?;
        let (answer, delivery) = (self.sender.text().await?, self.receiver.text().await?);
        ensure!(answer.starts_with(r#"["OK""#) && answer.contains("true"), "refused: {answer}");
        ensure!(delivery.starts_with(r#"["EVENT""#), "not delivered: {delivery}");
        Ok(true)
    }
}
