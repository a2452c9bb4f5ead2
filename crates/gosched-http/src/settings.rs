//! What a server has been told, and the defaults. `Server`'s methods say what each means.

use std::time::Duration;

pub(crate) struct Settings {
    pub(crate) head_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) grace_period: Duration,
    pub(crate) max_head_size: usize,
    pub(crate) max_streams: u32,
    pub(crate) max_connections: Option<usize>,
    pub(crate) backlog: u32,
    pub(crate) raise_descriptor_limit: bool,
    pub(crate) tokio: Option<tokio::runtime::Handle>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::Tls>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            head_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(120),
            idle_timeout: Duration::from_secs(120),
            grace_period: Duration::from_secs(25),
            max_head_size: 64 << 10,
            max_streams: 200,
            max_connections: None,
            backlog: 65_535,
            raise_descriptor_limit: true,
            tokio: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

/// Shortens a time such as `Duration::MAX` to one that is as good, and can be added to an `Instant`.
pub(crate) fn addable(time: Duration) -> Duration {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 24 * 3600);
    time.min(THIRTY_YEARS)
}
