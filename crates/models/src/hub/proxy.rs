//! Choosing a proxy as curl and Python do. ureq by itself prefers ALL_PROXY, and goes round it if it is SOCKS.

use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

#[derive(Clone)]
pub struct Proxies {
    http: Option<String>,
    https: Option<String>,
    exempt: String,
}

impl Proxies {
    pub fn from_variables(text: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| text(name).or_else(|| text(&name.to_uppercase()));
        let [http, https] = ["http_proxy", "https_proxy"].map(|name| either_case(name).or(either_case("all_proxy")));
        Self { http, https, exempt: either_case("no_proxy").unwrap_or_default() }
    }

    pub fn towards(&self, address: &Uri) -> Result<Option<Proxy>, &'static str> {
        let setting = if address.scheme_str() == Some("https") { &self.https } else { &self.http };
        let Some(setting) = setting.as_ref().filter(|_| !self.exempts(address)) else { return Ok(None) };
        let is_http = |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        let proxy = Proxy::new(setting).ok().filter(is_http);
        proxy.map(Some).ok_or("the proxy's address is not an http:// or https:// one")
    }

    fn exempts(&self, address: &Uri) -> bool {
        let hosts = self.exempt.split(',').map(str::trim).filter(|host| !host.is_empty());
        hosts
            .fold(Proxy::builder(ProxyProtocol::Http), |list, host| list.no_proxy(host).no_proxy(&format!(".{host}")))
            .build()
            .is_ok_and(|list| list.is_no_proxy(address))
    }
}
