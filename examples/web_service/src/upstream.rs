//! A call to another service, with `ureq` as it comes.

use std::sync::Arc;

use anyhow::ensure;
use axum::http::Uri;
use gosched::context::Context;
use gosched_http::rustls;
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::error::Error;

const MAX_ANSWER_BYTES: u64 = 64 << 10;

pub struct Upstream {
    agent: Agent,
    /// It comes from the settings alone. No part of a request goes into it, and no redirect is followed.
    url: Uri,
}

impl Upstream {
    pub fn new(url: Uri) -> Upstream {
        #[allow(deprecated, reason = "the server has built ring already, and aws-lc takes far longer to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build();
        let agent = Agent::config_builder().tls_config(tls).max_redirects(0).build().new_agent();
        Upstream { agent, url }
    }

    /// The context is the only time limit, and covers everything from the name lookup to the last byte.
    pub fn fetch(&self, ctx: &Context) -> Result<String, Error> {
        ctx.interrupt(|| self.get()).map_err(|cause| Error::Upstream(cause).unless_out_of_time(ctx))
    }

    fn get(&self) -> anyhow::Result<String> {
        let mut response = self.agent.get(&self.url).call()?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_string()?)
    }
}
