//! The processes under test.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

pub fn odw() -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name("odw")))
}

/// A relay with default settings, rate limits apart. It is killed when dropped.
pub struct Relay {
    child: Child,
    pub address: String,
    pub folder: TempDir,
}

impl Relay {
    pub fn start() -> Result<Self> {
        // Beside the binary, because the system's temporary folder may be in memory, where a sync costs nothing.
        let folder = tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?;
        let flags = ["--json", "--listen", "127.0.0.1:0", "--rate-limit", "0", "--edge-limit", "0", "--data"];
        let mut child = odw()?
            .args(["relay", "serve"])
            .args(flags)
            .arg(folder.path().join("relay"))
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no output")?).read_line(&mut line)?;
        let url = serde_json::from_str::<Value>(&line)?["url"].as_str().context("the relay did not start")?.to_owned();
        Ok(Self { child, address: url.replace("http://", ""), folder })
    }

    pub fn http(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.write_all(
            format!("{method} {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains(" 200 OK"), "{path}: {answer}");
        Ok(serde_json::from_str(answer.split_once("\r\n\r\n").context("no body")?.1)?)
    }

    fn proc(&self, file: &str) -> Result<String> {
        Ok(std::fs::read_to_string(PathBuf::from(format!("/proc/{}/{file}", self.child.id())))?)
    }

    /// User and system time, over all threads.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = self.proc("stat")?;
        let ticks =
            stat.rsplit(')').next().context("no stat")?.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    pub fn resident_kb(&self) -> Result<f64> {
        let status = self.proc("status")?;
        Ok(status
            .split("VmRSS:")
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next())
            .context("no VmRSS")?
            .parse()?)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
