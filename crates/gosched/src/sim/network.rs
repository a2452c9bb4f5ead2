//! What `hosts` asks of the run's kernel. Each function gives None outside a simulation, or outside its host's.

use super::hosts::{Fault, Host};
use crate::fd::sim::kernel::{self, Kernel};
use crate::fd::sim::net::HostId;
use crate::sched::sim::{self, SpawningAt};

fn describe(kernel: &Kernel, id: HostId) -> Host {
    Host { name: kernel.net.name_of(id).clone(), address: id.address(), run: kernel.id() }
}

fn find(kernel: &Kernel, host: &Host) -> Option<HostId> {
    kernel.net.host_with(host.address()).filter(|_| host.run == kernel.id())
}

/// The error says what is wrong with the name.
pub(super) fn add_host(name: &str) -> Option<Result<Host, &'static str>> {
    kernel::with(|kernel| kernel.net.add_host(name).map(|id| describe(kernel, id)))
}

pub(super) fn current_host() -> Option<Host> {
    kernel::with(|kernel| describe(kernel, kernel.net.host_at(sim::place())))
}

pub(super) fn has(host: &Host) -> bool {
    kernel::with(|kernel| find(kernel, host)).flatten().is_some()
}

/// While the result lives, the caller's spawns go to that host.
pub(super) fn boot(host: &Host) -> Option<SpawningAt> {
    kernel::with(|kernel| find(kernel, host).map(|id| kernel.net.boot(id, sim::place())))?.map(SpawningAt::new)
}

pub(super) fn crash(host: &Host) -> Option<()> {
    if let Some(life) = kernel::with(|kernel| find(kernel, host).map(|id| kernel.net.crash(id)))?? {
        sim::crash(life);
    }
    sim::pay_scheduling_point();
    Some(())
}

pub(super) fn apply(fault: Fault, a: &Host, b: &Host) {
    kernel::with(|kernel| {
        let Some((a, b)) = find(kernel, a).zip(find(kernel, b)) else { return };
        match fault {
            Fault::Partition => kernel.net.partition(a, b),
            Fault::Heal => kernel.net.heal(a, b),
            Fault::Reset => kernel.net.reset(a, b),
        }
    });
    sim::pay_scheduling_point();
}

pub(super) fn note(text: String) {
    kernel::with(|kernel| kernel.net.note(text));
}
