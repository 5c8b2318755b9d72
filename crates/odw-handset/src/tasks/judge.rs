//! Reaching a verdict. The command is the hirer's and the file is the worker's, so neither ever meets a shell.

use std::{fmt, io, process::Stdio, str::FromStr, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::process::Command;

use crate::Error;

const FILE_NAME: &str = "deliverable";

/// A command that the verifier's operator allows. Each `{}` in it stands for one word that is neither an option nor a path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(Vec<String>);

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let words = shlex::split(typed).filter(|words| words.first().is_some_and(|program| program != "{}"));
        words
            .map(Self)
            .ok_or_else(|| Error::usage("an allowed command is a program and its arguments, with every quote closed"))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

impl Pattern {
    /// Whether `command` is this one, with its blanks filled.
    pub fn admits(&self, command: &str) -> bool {
        let is_plain = |word: &str| !word.starts_with('-') && !word.contains('/') && word != "..";
        let fits = |(ours, theirs): (&String, &String)| ours == theirs || ours == "{}" && is_plain(theirs);
        shlex::split(command).is_some_and(|words| words.len() == self.0.len() && self.0.iter().zip(&words).all(fits))
    }
}

/// Who decides. Exit status 0 passes the work, one other fails it, and anything else is inconclusive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Judge {
    /// The agreed command itself, with the file on its standard input and as `deliverable` in an empty folder. It
    /// fails the work with 1.
    Command,
    /// The operator's shell command, with the job as JSON on its standard input. It fails the work with 10, since 1 is
    /// also how a program that crashes ends.
    Outside(String),
}

/// A result and its reason. Both are published, so the reason holds nothing of the work.
pub type Verdict = (i8, String);

/// Dropping it ends a check, and whatever the check started.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

impl Judge {
    pub(super) async fn decide(&self, params: &str, content: &[u8], job: Value, limit: Duration) -> Verdict {
        let fails = if *self == Self::Command { 1 } else { 10 };
        let (result, reason) = match tokio::time::timeout(limit, self.run(params, content, job)).await {
            Ok(Ok(Some(0))) => (1, "The check passed"),
            Ok(Ok(Some(status))) if status == fails => (-1, "The check failed"),
            Ok(Ok(_)) => (0, "The check gave no answer"),
            Ok(Err(error)) => {
                tracing::warn!("a check could not be run: {}", error.kind());
                (0, "The check could not be run")
            }
            Err(_) => (0, "The check ran out of time"),
        };
        (result, reason.into())
    }

    async fn run(&self, params: &str, content: &[u8], mut job: Value) -> io::Result<Option<i32>> {
        let folder = tempfile::tempdir()?;
        let mut input = folder.path().join(FILE_NAME);
        std::fs::write(&input, content)?;
        let mut command = match self {
            Self::Command => {
                let words = shlex::split(params).unwrap_or_default();
                let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
                let mut command = Command::new(program);
                command
                    .args(arguments)
                    .current_dir(&folder)
                    .env_clear()
                    .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
                command
            }
            Self::Outside(script) => {
                (job["params"], job["file"]) = (params.into(), serde_json::json!(input));
                input.set_file_name("job.json");
                std::fs::write(&input, format!("{job}\n"))?;
                let mut command = Command::new("sh");
                command.args(["-c", script]).env_remove("ODW_PASSPHRASE");
                command
            }
        };
        command.stdin(std::fs::File::open(input)?).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn()?;
        let _group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).map(Group);
        Ok(child.wait().await?.code())
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_blank_takes_one_word_that_is_no_option_or_path() {
        let pattern: Pattern = "grep -q {}".parse().unwrap();
        for good in ["grep -q total", " grep  -q 'two words'", "grep -q '$(reboot)'"] {
            assert!(pattern.admits(good), "{good}");
        }
        for bad in [
            "grep -q",
            "grep -q a b",
            "grep -q -f",
            "grep -q /etc/passwd",
            "grep -q a; reboot",
            "sh -q a",
            "grep -q 'a",
        ] {
            assert!(!pattern.admits(bad), "{bad}");
        }
        assert!("{} x".parse::<Pattern>().is_err() && "".parse::<Pattern>().is_err());
    }
}
