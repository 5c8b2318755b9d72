//! A service's settings. Each flag of `odw relay` and `odw market serve` is also a key of a TOML file and a variable
//! such as `ODW_RELAY_RATE_LIMIT`. A flag wins over a variable, and a variable over the file.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, Command};
use odw_handset::Error;
use toml::de::{DeTable, DeValue};

/// Each service, and its commands that take its settings.
const SERVICES: [(&str, &[&str]); 2] =
    [("relay", &["serve", "usage", "backup", "restore", "check", "move", "suspend"]), ("market", &["serve", "verify"])];

type Settings = BTreeMap<String, Vec<OsString>>;

fn variable(service: &str, flag: &str) -> String {
    format!("ODW_{service}_{flag}").to_ascii_uppercase().replace('-', "_")
}

/// Numbers are taken as they are written, so that a charge never passes through a float.
fn words(value: &DeValue<'_>) -> Option<Vec<String>> {
    Some(match value {
        DeValue::String(text) => vec![text.to_string()],
        DeValue::Integer(number) if number.radix() == 10 => vec![number.as_str().into()],
        DeValue::Float(number) => vec![number.as_str().into()],
        DeValue::Boolean(flag) => vec![flag.to_string()],
        DeValue::Array(items) => items.iter().map(|item| words(item.get_ref())).collect::<Option<Vec<_>>>()?.concat(),
        _ => return None,
    })
}

fn read(path: &Path, serve: &Command) -> Result<Settings, Error> {
    let text = odw_disk::read_text(path)?;
    // The parser's own report quotes the line, which may hold a password.
    let at = |offset: usize, problem: &str| {
        Error::usage(format!("{}, line {}: {problem}", path.display(), text[..offset].matches('\n').count() + 1))
    };
    let table =
        DeTable::parse(&text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
    let mut settings = Settings::new();
    for (key, value) in table.get_ref() {
        let (flag, wrong) = (key.get_ref().to_ascii_lowercase().replace('_', "-"), |problem: &str| {
            at(key.span().start, &format!("`{}` {problem}", key.get_ref()))
        });
        let arg = serve
            .get_arguments()
            .find(|arg| arg.get_long() == Some(&flag))
            .ok_or_else(|| wrong("is no setting; `serve --help` lists them"))?;
        let words = words(value.get_ref()).ok_or_else(|| wrong("must be text, a number, true, false or a list"))?;
        if words.len() != 1 && !matches!(arg.get_action(), clap::ArgAction::Append) {
            return Err(wrong("takes one value"));
        }
        let is_path =
            arg.get_value_names().is_some_and(|names| names.iter().any(|name| name == "FILE" || name == "DIR"));
        let value = |word: String| if is_path { path.with_file_name("").join(word).into() } else { word.into() };
        if settings.insert(flag, words.into_iter().map(value).collect()).is_some() {
            return Err(wrong("is set twice"));
        }
    }
    Ok(settings)
}

fn named_file(service: &str, arguments: &[OsString]) -> Option<PathBuf> {
    let joined = arguments.iter().find_map(|argument| argument.to_str()?.strip_prefix("--config=").map(OsString::from));
    let apart = arguments.windows(2).find(|pair| pair[0] == "--config").map(|pair| pair[1].clone());
    joined.or(apart).or_else(|| std::env::var_os(variable(service, "config"))).map(Into::into)
}

/// The command line, with the file's values as its defaults.
pub fn apply(mut cli: Command, arguments: &[OsString]) -> Result<Command, Error> {
    for (service, commands) in SERVICES {
        let Some(command) = arguments
            .windows(2)
            .find_map(|pair| commands.iter().find(|command| pair[0] == service && pair[1] == **command))
        else {
            continue;
        };
        let serve = cli
            .find_subcommand(service)
            .and_then(|service| service.find_subcommand("serve"))
            .expect("each service serves");
        let flags: Vec<_> = serve.get_arguments().filter_map(Arg::get_long).map(String::from).collect();
        let settings = named_file(service, arguments).map(|path| read(&path, serve)).transpose()?.unwrap_or_default();
        let adapt = |arg: Arg| {
            let Some(flag) = arg.get_long().filter(|flag| flags.iter().any(|known| known == flag)).map(String::from)
            else {
                return arg;
            };
            let arg = if arg.get_env().is_some() { arg } else { arg.env(variable(service, &flag)).hide_env(true) };
            match settings.get(&flag) {
                Some(values) => {
                    let shows = arg.get_action().takes_values();
                    arg.required(false).default_values(values).hide_default_value(shows)
                }
                None => arg,
            }
        };
        let help =
            format!("Read flags from this TOML file; each is also a variable, such as {}", variable(service, "data"));
        let file = Arg::new("config").long("config").value_name("FILE").env(variable(service, "config")).help(help);
        cli = cli.mut_subcommand(service, |service| {
            service.mut_subcommand(command, |command| command.mut_args(adapt).arg(file))
        });
    }
    Ok(cli)
}
