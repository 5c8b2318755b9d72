//! The processes under test.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

const UNLIMITED: &[&str] = &["--rate-limit", "0"];
const PATIENCE: Duration = Duration::from_secs(3);

pub fn odw() -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name("odw")))
}

/// A line of a process's status, such as `VmRSS:`.
pub fn memory_kb(child: &Child, label: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    Ok(status.split(label).nth(1).and_then(|rest| rest.split_whitespace().next()).context("it has ended")?.parse()?)
}

/// Beside the binary, because the system's temporary folder may be in memory, where a sync costs nothing.
fn folder() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(std::env::current_exe()?.with_file_name(""))?)
}

fn serve(folder: &TempDir, flags: &[&str]) -> Result<(Child, String)> {
    let mut command = odw()?;
    command.args(["relay", "serve", "--json", "--listen", "127.0.0.1:0", "--edge-limit", "0"]).args(flags);
    let mut child =
        command.arg("--data").arg(folder.path().join("relay")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("no output")?).read_line(&mut line)?;
    let url = serde_json::from_str::<Value>(&line)?["url"]
        .as_str()
        .with_context(|| format!("the relay did not start: {line}"))?
        .to_owned();
    Ok((child, url.replace("http://", "")))
}

/// A relay, ours or a peer. It is killed when dropped.
pub struct Server {
    child: Child,
    is_ours: bool,
    pub address: String,
    pub folder: TempDir,
}

impl Server {
    /// Ours, with default settings apart from the rate limits.
    pub fn relay() -> Result<Self> {
        Self::relay_with(UNLIMITED)
    }

    /// All load comes from one address, so the limit on addresses is always off.
    pub fn relay_with(flags: &[&str]) -> Result<Self> {
        let folder = folder()?;
        serve(&folder, flags).map(|(child, address)| Self { child, is_ours: true, address, folder })
    }

    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        (self.child, self.address) = serve(&self.folder, UNLIMITED)?;
        Ok(())
    }

    /// Runs a shell command that listens on `127.0.0.1:$PORT`, and keeps its data in `$DIR`.
    pub fn peer(command: &str) -> Result<Self> {
        let (folder, free) = (folder()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("exec {command}")).env("PORT", free.port().to_string()).env("DIR", folder.path());
        let child = shell.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let server = Self { child, is_ours: false, address: free.to_string(), folder };
        wait_until("the peer did not listen", || Ok(TcpStream::connect(free).is_ok())).map(|()| server)
    }

    /// Fails unless write-behind has kept up.
    pub fn wait_for_record(&self) -> Result<()> {
        wait_until("the record fell behind", || Ok(!self.is_ours || self.http("GET", "/status", "")?["unshipped"] == 0))
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    pub fn http(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.page(method, path, body)?)?)
    }

    pub fn page(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.write_all(
            format!("{method} {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains(" 200 OK"), "{path}: {answer}");
        Ok(answer.split_once("\r\n\r\n").context("no body")?.1.into())
    }

    /// User and system time, over all threads.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let ticks =
            stat.rsplit(')').next().context("no stat")?.split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    pub fn resident_kb(&self) -> Result<f64> {
        memory_kb(&self.child, "VmRSS:")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn wait_until(failure: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done()? {
        ensure!(began.elapsed() < PATIENCE, "{failure}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
