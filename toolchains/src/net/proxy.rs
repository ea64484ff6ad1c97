//! Chooses the proxy for a URL, from the proxy variables as curl reads them.
//!
//! reqwest's own reading differs: it prefers the upper-case names, sends loopback requests to the
//! proxy, ignores an address that it cannot parse, and knows no port in `no_proxy`.

use std::net::IpAddr;

use hbuild_core::Error;
use ipnet::IpNet;

use super::{FetchError, Url};

/// The proxy, with its login, for an `http[s]://` URL that is no download, such as a remote cache's.
pub fn proxy_url(url: &str) -> Result<Option<String>, Error> {
    let proxy = chosen(&Url::parse(url, &["http", "https"])?)?;
    if proxy.as_ref().is_some_and(|proxy| proxy.request().is_err()) {
        return Err(Error::input("its address is not valid"));
    }
    Ok(proxy.as_ref().map(Url::with_credentials))
}

/// The proxy that `url` must go through.
pub fn proxy_for(url: &Url) -> Result<Option<Url>, FetchError> {
    chosen(url).map_err(FetchError::Rejected)
}

fn chosen(url: &Url) -> Result<Option<Url>, Error> {
    if url.is_loopback() || exempt(&variable("no_proxy").unwrap_or_default(), url) {
        return Ok(None);
    }
    let names = [format!("{}_proxy", url.scheme), "all_proxy".to_owned()];
    let Some((name, address)) = names.iter().find_map(|name| Some((name, variable(name)?))) else {
        return Ok(None);
    };
    let address = if address.contains("://") { address } else { format!("http://{address}") };
    Url::parse(&address, &["http", "https"]).map(Some).map_err(|error| error.context(name))
}

/// An environment variable, in lower or else in upper case.
fn variable(name: &str) -> Option<String> {
    let value = |name: String| std::env::var(name).ok().filter(|value| !value.is_empty());
    value(name.to_owned()).or_else(|| value(name.to_uppercase()))
}

/// Whether `list`, the value of `no_proxy`, names the host of `url`, a domain above it, or a range
/// that holds its address.
fn exempt(list: &str, url: &Url) -> bool {
    let host = format!(".{}", url.host().to_lowercase());
    let address = url.host().parse::<IpAddr>().ok();
    list.to_lowercase().split([',', ' ']).any(|entry| {
        let domain = entry.trim_start_matches(['*', '.']);
        entry == "*"
            || entry == url.authority
            || entry
                .parse::<IpNet>()
                .is_ok_and(|range| address.is_some_and(|it| range.contains(&it)))
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
    })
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

    #[test]
    fn no_proxy_names_ranges_of_addresses() {
        let url = Url::parse("https://10.1.2.3:9092", &["https"]).unwrap();
        assert!(exempt(".svc,10.0.0.0/8", &url) && !exempt("10.0.0.0/16,fd00::/8", &url));
    }
}
