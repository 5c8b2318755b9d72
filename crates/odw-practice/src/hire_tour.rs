//! A hire that is disputed, verified and paid. Every result shown is a real one.

use odw_chain::Milestone;
use odw_handset::{
    Error, Handset,
    api::{Action, Close, Outcome, Request, RequestSign, TaskAct, TaskHire},
};

use crate::{
    VERIFIER, WORKER, failed,
    tour::{Guide, PATIENCE, expect, reaches},
};

const TASK: &str = "Write a note on gold";
const CHECK: &str = "grep -q gold";

pub async fn play(you: &Handset, guide: &Guide<impl Fn(&str, &str)>) -> Result<(), Error> {
    guide.step("ASK", format!("$ odw verifier ask {WORKER} --check '{CHECK}'")).await;
    let answers = expect(
        Outcome::Ok,
        you.request(RequestSign { worker: WORKER.into(), params: CHECK.into(), ..RequestSign::default() }).await?,
    )?;
    let best = answers.quotes.into_iter().flatten().next();
    let (quote, fee) =
        best.and_then(|best| best.quote.zip(best.fee)).ok_or_else(|| failed("the verifier did not quote"))?;
    guide
        .step("SIGNED", format!("{VERIFIER} will decide any dispute by that command, for {} USDC.", fee.as_money()))
        .await;

    guide.step("HIRE", format!("$ odw task hire {WORKER} '{TASK}' --quote {quote} --max 50")).await;
    let hire = TaskHire {
        worker: WORKER.into(),
        task: TASK.into(),
        max_reward: "50".parse()?,
        quote: Some(quote),
        check: None,
        set: Vec::new(),
        wait: PATIENCE,
        sealed: false,
    };
    let deal = expect(Outcome::Dealt, you.request(hire).await?)?.deal.ok_or_else(|| failed("nobody was hired"))?;
    let id = deal.short_id();
    guide
        .step(
            "HIRED",
            format!("{WORKER} asked {} USDC. Your keeper puts that in escrow. Deal {id}.", deal.price.as_money()),
        )
        .await;

    let delivered = reaches(you, Milestone::Delivered, |deal| deal.guide().is_some_and(|guide| guide.has_file)).await?;
    let act = async |action| {
        expect(
            Outcome::Ok,
            you.request(TaskAct { tid: delivered.deal_id.clone(), action, ..TaskAct::default() }).await?,
        )
    };
    let read = act(Action::Read).await?;
    guide
        .step(
            "DELIVERED",
            format!("The file matches the hash on chain: {:?}", read.untrusted_text.text.unwrap_or_default()),
        )
        .await;
    guide.step("GUIDE", read.message).await;

    guide.step("DISPUTE", format!("$ odw task act {id} verify")).await;
    act(Action::Verify).await?;
    let is_over = |ended: &odw_handset::api::Deal| {
        ended.deal_id == deal.deal_id && ended.settlement.as_ref().is_some_and(|on| on.progress.done)
    };
    let ended = reaches(you, Milestone::Settled, is_over).await?;
    guide.step("VERDICT", format!("{VERIFIER} got the file, ran the command and reported a pass on chain.")).await;
    guide.step("PAID", format!("{}.", ended.settlement.map(|on| on.progress.next).unwrap_or_default())).await;
    you.request(Request::End(Close::new(WORKER))).await.map(drop)
}
