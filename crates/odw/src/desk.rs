//! `odw desk`: wiring the dealing screen to a profile.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use odw_handset::{Error, api::Halt, local::Connection};
use odw_screen::{Desk, Power, Wiring};

use crate::{agent::operator_in, line, passphrase, supervision};

pub fn open(folder: PathBuf, first: Connection, is_supervising: bool) -> Result<(), Error> {
    let home = folder.clone();
    let wield = move |power: &Power, typed: Option<&str>| {
        let operator = operator_in(&home, |_: &Path| Ok(typed.map(Into::into).or_else(passphrase::given)))?;
        match power {
            Power::Lift(agent) => supervision::lift(&Halt { agent: agent.clone(), line: None }, operator),
            Power::Decide(id, granted) => supervision::decide(id, *granted, operator),
        }
    };
    let connect = move || line::reach(&folder, |_| Ok(passphrase::given()));
    odw_screen::run(Desk::new(is_supervising), first, Wiring { connect: Box::new(connect), wield: Arc::new(wield) })
}
