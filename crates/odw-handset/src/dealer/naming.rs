//! Finding the line that a person or a model means.

use odw_protocol::ConvId;

use super::{Dealer, line::Line};
use crate::Error;

impl Dealer {
    /// The open line that `typed` names: a line's whole id, a counterparty's code, or the start of an id. Among several,
    /// those for which the command makes sense win.
    pub(super) fn find_line(&mut self, typed: &str, fits: impl Fn(&Line) -> bool) -> Result<ConvId, Error> {
        self.find_any_line(typed, false, fits)
    }

    /// The same, and with `watched` among our agents' lines too.
    pub(super) fn find_any_line(
        &mut self,
        typed: &str,
        watched: bool,
        fits: impl Fn(&Line) -> bool,
    ) -> Result<ConvId, Error> {
        let (typed, is_open) =
            (typed.trim().to_ascii_lowercase(), |line: &&Line| !line.is_closed() && (watched || line.ward.is_none()));
        if let Some(line) = typed.parse().ok().and_then(|conv| self.lines.get(&conv)).filter(is_open) {
            return Ok(line.conv);
        }
        let open: Vec<_> = self
            .lines
            .values()
            .filter(is_open)
            .filter(|line| !line.is_service())
            .map(|line| (line.conv, line.peer, fits(line)))
            .collect();
        // A caller chooses its line's id, so a code that we know is never read as the start of one.
        let (mut found, may_be_id) = (Vec::new(), typed.len() >= 4 && !self.ledger.knows_code(&typed)?);
        for (conv, peer, fits) in open {
            if self.name(peer)?.eq_ignore_ascii_case(&typed) || may_be_id && conv.to_string().starts_with(&typed) {
                found.push((conv, fits));
            }
        }
        if found.iter().any(|(_, fits)| *fits) {
            found.retain(|(_, fits)| *fits);
        }
        match found[..] {
            [(conv, _)] => Ok(conv),
            [] => Err(Error::new(
                "no_such_line",
                format!("no open line is `{typed}`; `odw status` lists them, and `odw call` opens one"),
            )),
            _ => {
                let ids: Vec<_> = found.iter().take(10).map(|(conv, _)| conv.short()).collect();
                Err(Error::new(
                    "ambiguous",
                    format!("`{typed}` is {} lines; name one by its id: {}", found.len(), ids.join(", ")),
                ))
            }
        }
    }
}
