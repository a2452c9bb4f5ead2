//! The limits of this host, and of the shell that runs the command.

use rustix::process::{Resource, getrlimit};

use super::Finding;

/// A busy server has about this many connections.
const ENOUGH_DESCRIPTORS: u64 = 65_536;
/// What most distributions have raised the limit to.
const ENOUGH_MAPPINGS: u64 = 1 << 20;
/// Linux's default.
const ENOUGH_BACKLOG: u64 = 4096;
/// The first Linux in which a stack's guard costs no mapping.
const FREE_GUARDS: (u32, u32) = (6, 13);

/// Each is None if there is no such limit, or if it cannot be read.
#[derive(Default)]
pub struct Limits {
    descriptors: Option<u64>,
    /// How far any process may raise that.
    most_descriptors: Option<u64>,
    address_space: Option<u64>,
    mappings: Option<u64>,
    backlog: Option<u64>,
    overcommit_mode: Option<u64>,
    kernel: Option<(u32, u32)>,
}

impl Limits {
    pub fn read() -> Limits {
        let setting = |path: &str| std::fs::read_to_string(format!("/proc/sys/{path}")).ok();
        let number = |path| setting(path)?.trim().parse().ok();
        let descriptors = getrlimit(Resource::Nofile);
        Limits {
            descriptors: descriptors.current,
            most_descriptors: descriptors.maximum,
            address_space: getrlimit(Resource::As).current,
            mappings: number("vm/max_map_count"),
            backlog: number("net/core/somaxconn"),
            overcommit_mode: number("vm/overcommit_memory"),
            kernel: setting("kernel/osrelease").and_then(|release| {
                let mut numbers = release.split(|c: char| !c.is_ascii_digit());
                Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
            }),
        }
    }
}

pub fn findings(limits: &Limits) -> Vec<Finding> {
    let below = |limit: Option<u64>, enough| limit.filter(|&limit| limit < enough);
    let mut findings = Vec::new();
    if let Some(limit) = below(limits.descriptors, ENOUGH_DESCRIPTORS) {
        let problem = format!("a process may open {limit} descriptors, and each connection takes one.");
        findings.push(match below(limits.most_descriptors, ENOUGH_DESCRIPTORS) {
            None => {
                let raise = format!("ulimit -n {}", limits.most_descriptors.unwrap_or(ENOUGH_DESCRIPTORS));
                Finding::warning(problem, "Raise the limit in the shell that starts the program", &[&raise])
            }
            Some(most) => {
                let remedy = format!("`ulimit -n` can raise that only to {most}. Give systemd's unit or Docker more");
                Finding::warning(problem, &remedy, &["LimitNOFILE=1048576", "docker run --ulimit nofile=1048576"])
            }
        });
    }
    if let Some(limit) = below(limits.mappings, ENOUGH_MAPPINGS).filter(|_| limits.kernel < Some(FREE_GUARDS)) {
        let problem = format!(
            "vm.max_map_count is {limit}, and before Linux 6.13 a stack's guard may take a mapping, as in a container. \
             Past about {} goroutines, switching can then be slow.",
            limit * 3 / 4 / 1000 * 1000
        );
        findings.push(Finding::warning(problem, "Raise it, as root", &["sysctl -w vm.max_map_count=1048576"]));
    }
    if let Some(limit) = below(limits.backlog, ENOUGH_BACKLOG) {
        let problem = format!("net.core.somaxconn is {limit}, so a larger burst of new connections waits for seconds.");
        findings.push(Finding::warning(problem, "Raise it, as root", &["sysctl -w net.core.somaxconn=4096"]));
    }
    if let Some(bytes) = limits.address_space {
        let problem = format!("a process may reserve {} MiB of addresses, and each stack reserves 1 MiB.", bytes >> 20);
        findings.push(Finding::warning(problem, "Lift the limit, or set GOSCHED_STACK_SIZE", &["ulimit -v unlimited"]));
    }
    if limits.overcommit_mode == Some(2) {
        let problem = "vm.overcommit_memory is 2, so each stack counts at its full size of 1 MiB.".to_owned();
        findings.push(Finding::warning(problem, "Make stacks smaller", &["export GOSCHED_STACK_SIZE=64k"]));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(limits: Limits) -> Vec<String> {
        findings(&limits).into_iter().map(|finding| finding.lines[0].clone()).collect()
    }

    #[test]
    fn each_low_limit_gets_the_line_that_can_raise_it() {
        assert!(lines(Limits::default()).is_empty());
        let descriptors = |most| Limits { descriptors: Some(1024), most_descriptors: Some(most), ..Limits::default() };
        assert_eq!(lines(descriptors(524_288)), ["ulimit -n 524288"]);
        assert_eq!(lines(descriptors(4096)), ["LimitNOFILE=1048576"]);
        let mappings = |kernel| Limits { mappings: Some(65_530), kernel: Some(kernel), ..Limits::default() };
        assert_eq!(lines(mappings((6, 8))), ["sysctl -w vm.max_map_count=1048576"]);
        assert!(lines(mappings((6, 13))).is_empty());
        let rest =
            Limits { backlog: Some(128), address_space: Some(1 << 30), overcommit_mode: Some(2), ..Limits::default() };
        assert_eq!(
            lines(rest),
            ["sysctl -w net.core.somaxconn=4096", "ulimit -v unlimited", "export GOSCHED_STACK_SIZE=64k"]
        );
    }
}
