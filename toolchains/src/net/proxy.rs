//! The proxy variables, read as curl reads them, and the way through a proxy for plain HTTP.
//!
//! ureq tunnels everything with `CONNECT`, which most proxies allow for HTTPS alone.

use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, NextTimeout, TcpConnector, Transport,
};

use super::{Miss, Url};

/// The proxy that `url` must go through.
pub fn proxy_for(url: &Url) -> Result<Option<Url>, Miss> {
    if url.is_loopback() || exempt(&variable("no_proxy").unwrap_or_default(), url) {
        return Ok(None);
    }
    let names = [format!("{}_proxy", url.scheme), "all_proxy".to_owned()];
    let Some((name, address)) = names.iter().find_map(|name| Some((name, variable(name)?))) else {
        return Ok(None);
    };
    let address = if address.contains("://") { address } else { format!("http://{address}") };
    Url::parse(&address, &["http", "https"])
        .map(Some)
        .map_err(|error| Miss::Rejected(error.context(name)))
}

/// An environment variable, in lower or else in upper case.
fn variable(name: &str) -> Option<String> {
    let value = |name: String| std::env::var(name).ok().filter(|value| !value.is_empty());
    value(name.to_owned()).or_else(|| value(name.to_uppercase()))
}

/// Whether `list`, the value of `no_proxy`, names the host of `url` or a domain above it.
fn exempt(list: &str, url: &Url) -> bool {
    let host = format!(".{}", url.host().to_lowercase());
    list.to_lowercase().split([',', ' ']).any(|entry| {
        let domain = entry.trim_start_matches(['*', '.']);
        entry == "*"
            || entry == url.authority
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
    })
}

/// Connects to the agent's proxy, and asks it for whole URLs.
#[derive(Debug)]
pub struct Forwarding;

impl Connector for Forwarding {
    type Out = Forwarded;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Forwarded>, ureq::Error> {
        let (Some(proxy), Some(server)) = (details.config.proxy(), details.uri.authority()) else {
            return Ok(None);
        };
        let to_proxy = ConnectionDetails {
            uri: proxy.uri(),
            addrs: details.resolver.resolve(proxy.uri(), details.config, details.timeout)?,
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let socket = TcpConnector::default().connect(&to_proxy, None::<()>)?;
        Ok(socket.map(|socket| Forwarded {
            socket: Box::new(socket),
            origin: format!("http://{server}"),
        }))
    }
}

/// A connection to a proxy, which ureq uses for one server only.
#[derive(Debug)]
pub struct Forwarded {
    socket: Box<dyn Transport>,
    origin: String,
}

impl Transport for Forwarded {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.socket.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        let output = self.socket.buffers().output();
        let Some(rest) = output[..amount].strip_prefix(b"GET /") else {
            return self.socket.transmit_output(amount, timeout);
        };
        let request = [b"GET ", self.origin.as_bytes(), b"/", rest].concat();
        output
            .get_mut(..request.len())
            .ok_or(ureq::Error::BadUri(String::new()))?
            .copy_from_slice(&request);
        self.socket.transmit_output(request.len(), timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.socket.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.socket.is_open()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_names_hosts_and_the_domains_above_them() {
        let url = Url::parse("https://files.corp.example:8443/a", &["https"]).unwrap();
        for list in [
            "*",
            "corp.example",
            "a, .example",
            "*.CORP.example",
            "files.corp.example",
            "files.corp.example:8443",
        ] {
            assert!(exempt(list, &url), "{list}");
        }
        for list in ["", ",", "orp.example", "files.corp.example:80"] {
            assert!(!exempt(list, &url), "{list}");
        }
    }
}
