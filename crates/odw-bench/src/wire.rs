//! The load in ODW's words: bare clients, and conversations that are signed beforehand.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};
use odw_disk::{random, wall_clock};
use odw_protocol::{
    Amount, ChainHash, ConvId, Envelope, Json, Nonce, SealKey, SecretKey, Seq,
    document::{Desk, Document},
    message::{FromRelay, Hello, ToRelay, hello_text},
    object, seal_context,
    verb::Verb,
};
use tokio_tungstenite::tungstenite::Utf8Bytes;

use crate::{
    load::{Line, Socket},
    process::Server,
};

const MAKER: usize = 0;
const TAKER: usize = 1;
/// In the mix, a deal's three frames follow this many quotes.
const QUOTES_PER_DEAL: usize = 27;
const FRAMES_PER_RECONNECT: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Quotes,
    /// Nine quotes in ten, and whole deals. One line in four is sealed, and takers reconnect.
    Mix,
}

pub async fn connect(address: &str, key: &SecretKey) -> Result<Socket> {
    let mut socket = Socket::open(address, "/ws").await?;
    let FromRelay::Challenge { nonce, relay_pk, .. } = serde_json::from_str(&socket.text().await?)? else {
        bail!("no challenge")
    };
    let sig = key.sign(&hello_text(relay_pk, &nonce));
    let hello = Hello { pk: key.public(), sig, supervise: None, mandate: None, drop_quotes: None };
    socket.send(ToRelay::Hello(hello).to_text()).await?;
    ensure!(socket.text().await?.contains("welcome"), "no welcome");
    Ok(socket)
}

pub fn register(relay: &Server) -> Result<SecretKey> {
    let key = SecretKey::from_seed(&random());
    let (operator_pk, code) = (key.public(), key.public().to_string()[..16].to_owned());
    let desk = Desk { operator_pk, code, name: None, attestation: None, recovery_pk: None, ts: wall_clock() };
    relay.http("POST", "/reg/desk", &desk.sign(&key).to_string()).map(|_| key)
}

pub fn quote(n: u64) -> Result<Json> {
    let price = |cents: u64| Amount::from_parts((cents + n % 997).into(), -2);
    Ok(
        object! {"bid": price(334_450)?, "offer": price(334_550)?, "qty": 5, "firm": true, "valid_until": wall_clock() + 600_000},
    )
}

pub struct Talk {
    pub sockets: [Socket; 2],
    /// Each frame with its sender.
    pub script: VecDeque<(usize, Utf8Bytes)>,
    pub keys: [SecretKey; 2],
    pub conv: ConvId,
    seal: Option<SealKey>,
    /// The place and chain value that the script's last frame will get.
    head: (Seq, ChainHash),
    /// Where the taker reconnects, and how many frames remain until it does.
    reconnects: Option<(String, usize)>,
}

impl Talk {
    /// The maker's socket is on the first relay, and the taker's on the second.
    pub async fn open(relays: [&Server; 2], sealed: bool) -> Result<Self> {
        let (keys, conv) = ([register(relays[0])?, register(relays[1])?], ConvId(random()));
        let sockets = [connect(&relays[0].address, &keys[0]).await?, connect(&relays[1].address, &keys[1]).await?];
        let ([makers_half, takers_half], callee) =
            (keys.each_ref().map(|key| sealed.then(|| key.x25519_public())), keys[MAKER].public());
        let seal = takers_half.and_then(|half| keys[MAKER].agree(half, &conv.to_string()));
        let (script, head) = (VecDeque::new(), (0, ChainHash::origin(conv)));
        let mut talk = Self { sockets, script, keys, conv, seal: None, head, reconnects: None };
        talk.write(
            TAKER,
            Verb::Call,
            object! {"callee": callee, "instrument": "XAU-USD", "sealed": sealed, "x25519_pk": takers_half},
        );
        talk.write(MAKER, Verb::Pickup, object! {"x25519_pk": makers_half});
        while talk.tell().await? {}
        Ok(Self { seal, ..talk })
    }

    fn write(&mut self, who: usize, verb: Verb, mut body: Json) {
        let (conv, key, (seq, chain)) = (self.conv, &self.keys[who], self.head);
        if let Some(seal) = &self.seal {
            let clear = object! {"done_seq": (verb == Verb::Confirm).then_some(seq)};
            body = seal.seal_body(&seal_context(conv, verb, key.public()), Nonce(random()), &body).merge(clear);
        }
        let frame = Envelope { conv, n: seq + 1, prev: None, ts: wall_clock(), verb, body }.sign(key);
        self.head = (seq + 1, chain.extend(&frame.sig));
        self.script.push_back((who, ToRelay::Frame(frame).to_text().into()));
    }

    pub fn write_quotes(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| quote(self.head.0).map(|quote| self.write(MAKER, Verb::Quote, quote)))
    }

    /// A hit on the last quote, its DONE and its CONFIRM.
    pub fn write_deal(&mut self) {
        self.write(TAKER, Verb::Mine, object! {"quote_seq": self.head.0});
        let (terms, hit) = (object! {"instrument": "XAU-USD", "qty": 5}, self.head.1);
        self.write(TAKER, Verb::Done, object! {"terms": terms.clone()});
        self.write(MAKER, Verb::Confirm, object! {"terms": terms, "transcript_hash": hit});
    }

    async fn frame(&mut self, who: usize) -> Result<Utf8Bytes> {
        loop {
            let text = self.sockets[who].text().await?;
            ensure!(!text.starts_with(r#"{"op":"reject""#), "refused: {text}");
            if text.starts_with(r#"{"op":"frame""#) {
                return Ok(text);
            }
        }
    }

    /// Sends the next frame, and returns it as both sides got it.
    pub async fn deliver(&mut self) -> Result<Option<Utf8Bytes>> {
        let Some((who, frame)) = self.script.pop_front() else { return Ok(None) };
        self.sockets[who].send(frame).await?;
        let acknowledgement = self.frame(who).await?;
        ensure!(self.frame(1 - who).await? == acknowledgement, "the two sides got different frames");
        Ok(Some(acknowledgement))
    }
}

impl Line for Talk {
    async fn tell(&mut self) -> Result<bool> {
        if let Some((address, left)) = &mut self.reconnects {
            *left = left.checked_sub(1).unwrap_or(FRAMES_PER_RECONNECT);
            if *left == 0 {
                self.sockets[TAKER] = Box::pin(connect(address, &self.keys[TAKER])).await?;
                let resume = ToRelay::Resume { conv: self.conv, after: self.head.0 - self.script.len() as Seq };
                self.sockets[TAKER].send(resume.to_text()).await?;
                while !self.sockets[TAKER].text().await?.contains(r#""resumed":true"#) {}
            }
        }
        Ok(self.deliver().await?.is_some())
    }
}

/// With several relays, the two sides of a line are on different ones.
pub async fn lines(relays: &[&Server], count: usize, each: usize, traffic: Traffic) -> Result<Vec<Talk>> {
    let mut lines = Vec::new();
    for place in 0..count {
        let ends = [place, place + 1].map(|at| relays[at % relays.len()]);
        let mut talk = Talk::open(ends, traffic == Traffic::Mix && place % 4 == 0).await?;
        if traffic == Traffic::Mix {
            // Staggered, so that the lines do not all deal or reconnect at once.
            talk.reconnects = Some((ends[TAKER].address.clone(), 1 + place % FRAMES_PER_RECONNECT));
            talk.write_quotes(1 + place % QUOTES_PER_DEAL)?;
            while talk.script.len() < each {
                talk.write_deal();
                talk.write_quotes(QUOTES_PER_DEAL)?;
            }
        } else {
            talk.write_quotes(each)?;
        }
        lines.push(talk);
    }
    Ok(lines)
}
