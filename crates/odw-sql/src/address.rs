//! A PostgreSQL URL. Anything but this machine is reached over TLS, with its certificate and name checked.

use std::{fmt, net::IpAddr, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};

/// It is shown without its password.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// One for each host, so that a silent one cannot use up the time of the next.
    pub(crate) hosts: Vec<Config>,
    roots: Option<PathBuf>,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let (base, query) = typed.trim().split_once('?').unwrap_or((typed.trim(), ""));
        let scheme = ["postgres://", "postgresql://"].iter().find_map(|scheme| base.strip_prefix(scheme));
        let place = scheme.ok_or("a database's URL starts with postgres://")?;
        let (mut mode, mut roots, mut rest) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", path)) => {
                    roots = (path != "system").then(|| percent_decode_str(path).decode_utf8_lossy().into_owned().into())
                }
                _ => rest.push(pair),
            }
        }
        // The library takes any @ for the end of the login, and would show what follows as the host.
        let query = rest.join("&").replace('@', "%40");
        let (login, place) = place.split_at(place.find('@').map_or(0, |at| at + 1));
        let (hosts, database) = place.split_at(place.find('/').unwrap_or(place.len()));
        let unreadable = || "that database URL cannot be read; write any @, / or ? in its password as %40, %2F or %3F";
        let read = |host| {
            let bare = format!("postgres://{login}{host}{database}");
            bare.parse::<Config>().ok().filter(|_| !place.contains('@')).ok_or_else(unreadable)?;
            let unsupported = "that database URL has a parameter that is not supported, or a bare ? in its password";
            format!("{bare}?{query}").parse::<Config>().map_err(|_| unsupported)
        };
        let mut hosts = hosts.split(',').map(read).collect::<Result<Vec<_>, _>>()?;
        let is_here = |host: &Host| !matches!(host, Host::Tcp(name) if name != "localhost" && !name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()));
        let is_local = hosts.iter().all(|config| {
            config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
        });
        let mode = match mode {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") if is_local && roots.is_none() => SslMode::Disable,
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("`sslmode` is disable, or verify-full".into()),
        };
        for config in &mut hosts {
            config.ssl_mode(mode);
            if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none()) {
                config.password(password);
            }
        }
        Ok(Self { hosts, roots })
    }
}

impl Url {
    pub(crate) fn tls(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.roots {
            let text = odw_disk::read_text(path).map_err(|error| error.to_string())?;
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        }
        let is_platforms = self.roots.is_none() && self.hosts[0].get_ssl_mode() != SslMode::Disable;
        let config = if is_platforms { odw_http::platform_tls() } else { odw_http::tls_trusting(roots) };
        config.map(|config| (*config).clone()).map_err(|error| error.0)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.hosts[0].get_hosts().first().map_or(String::new(), |host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        });
        write!(
            f,
            "postgres://{host}:{}/{}",
            self.hosts[0].get_ports().first().unwrap_or(&5432),
            self.hosts[0].get_dbname().unwrap_or_default()
        )
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_at_sign_in_a_password_is_refused() {
        assert!("postgres://u:top@secret@localhost/odw".parse::<Url>().is_err());
        assert!("postgres://u:top%40secret@localhost/odw".parse::<Url>().is_ok());
    }

    #[test]
    fn only_this_machine_is_reached_in_the_clear_unless_that_is_asked_for() {
        for (typed, mode) in [
            ("postgres://u:secret@localhost/odw", SslMode::Disable),
            ("postgres://u:secret@db.example/odw", SslMode::Require),
            ("postgres://u:secret@db.example/odw?sslmode=prefer", SslMode::Require),
            ("postgres://u:secret@localhost/odw?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://u:secret@127.0.0.1/odw?sslrootcert=ca.pem", SslMode::Require),
            (" postgresql://u:secret@db.example/odw?sslmode=disable ", SslMode::Disable),
        ] {
            let url: Url = typed.parse().unwrap();
            assert_eq!(url.hosts[0].get_ssl_mode(), mode, "{typed}");
            assert!(!format!("{url} {url:?}").contains("secret"));
        }
    }
}
