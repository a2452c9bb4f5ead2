//! How many CPUs a thread may use.
//!
//! `std::thread::available_parallelism` rounds a quota down and uses the global allocator, which the steward may not.

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::heap;
use super::raw::syscall;
use super::text::{Line, read_file, read_numbers};

type Path = Line<4096>;

/// The CPUs in the calling thread's affinity mask, limited by the cgroups' quota. A runtime asks on the thread that
/// starts it and later on its steward, because its threads inherit their masks from those.
pub(crate) fn available() -> usize {
    limit(count(&own_mask()), || quota(c"/proc/self/cgroup", c"/proc/self/mountinfo"))
}

/// The calling thread's affinity mask.
pub(crate) fn own_mask() -> heap::Vec<u64> {
    // SAFETY: the kernel writes no more than the size that it is given.
    read_mask(|mask| unsafe {
        syscall(libc::SYS_sched_getaffinity, [0, size_of_val(mask), mask.as_mut_ptr() as usize])
    })
}

/// The mask that `read` fills in. The kernel refuses a buffer that is too small for all of the computer's CPUs.
fn read_mask(read: impl Fn(&mut [u64]) -> isize) -> heap::Vec<u64> {
    let mut mask = heap::vec();
    for cpus in (10..=20).map(|power| 1 << power) {
        mask.resize(cpus / 64, 0);
        if read(&mut mask) != -libc::EINVAL as isize {
            break;
        }
    }
    mask
}

fn count(mask: &[u64]) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum::<usize>().max(1)
}

/// Whether another thread can be running while the caller spins, as of the first time that anybody asked.
pub(crate) fn are_several() -> bool {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    if COUNT.load(Relaxed) == 0 {
        COUNT.store(count(&own_mask()) as u32, Relaxed);
    }
    COUNT.load(Relaxed) > 1
}

/// How many Ps suit an affinity and a quota. A quota bounds only the average, so two Ps still help a burst under a
/// quota of less than two CPUs.
fn limit(affinity: usize, quota: impl FnOnce() -> Option<usize>) -> usize {
    if affinity <= 2 { affinity } else { quota().map_or(affinity, |quota| quota.clamp(2, affinity)) }
}

/// The tightest CPU quota of our cgroup and its ancestors, rounded up.
fn quota(cgroups: &CStr, mounts: &CStr) -> Option<usize> {
    let cgroups = read_file(cgroups)?;
    let mounts = read_file(mounts)?;
    let memberships = || lines(&cgroups).filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // A version 1 hierarchy that has the controller takes it away from version 2.
    let (group, version_1) = match memberships().find(|(controllers, _)| names_cpu(controllers)) {
        Some((_, group)) => (group, true),
        None => (memberships().find(|(controllers, _)| controllers.is_empty())?.1, false),
    };
    let (mount_point, below) = lines(&mounts).find_map(|line| locate(line, group, version_1))?;
    let mount_point = unescape(mount_point);
    let mount_point = str::from_utf8(&mount_point).ok()?;
    let ancestors = std::iter::successors(Some(below), |path| Some(path.rsplit_once('/')?.0));
    let quota_at = |path: &str| {
        let file = |name: &str| Path::new(format_args!("{mount_point}{path}/{name}"));
        // No quota is written as `max` or `-1`, neither of which parses.
        let [quota, period] = if version_1 {
            let [quota] = read_numbers(file("cpu.cfs_quota_us").as_c_str())?;
            let [period] = read_numbers(file("cpu.cfs_period_us").as_c_str())?;
            [quota, period]
        } else {
            read_numbers(file("cpu.max").as_c_str())?
        };
        Some(quota.div_ceil(period.max(1)) as usize)
    };
    ancestors.filter_map(quota_at).min()
}

fn lines(file: &[u8]) -> impl Iterator<Item = &str> {
    file.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok())
}

fn names_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

/// The mount point and the group's path below it, if this line of `mountinfo` shows `group`.
fn locate<'a>(line: &'a str, group: &'a str, version_1: bool) -> Option<(&'a str, &'a str)> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let mut mount = mount.split(' ').skip(3);
    let mut filesystem = filesystem.split(' ');
    let root = unescape(mount.next()?);
    let mount_point = mount.next()?;
    let kind = filesystem.next()?;
    let options = filesystem.nth(1)?;
    let below = group.strip_prefix(str::from_utf8(&root).ok()?.trim_end_matches('/'))?;
    let right_kind = if version_1 { kind == "cgroup" && names_cpu(options) } else { kind == "cgroup2" };
    let is_inside = below.is_empty() || below.starts_with('/');
    if right_kind && is_inside { Some((mount_point, below)) } else { None }
}

/// Decodes a field of `mountinfo`, which writes spaces and backslashes as three octal digits.
fn unescape(field: &str) -> heap::Vec<u8> {
    let mut parts = field.split('\\');
    let mut plain = heap::vec();
    plain.extend(parts.next().unwrap_or_default().bytes());
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        plain.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    /// The P count on a machine of 16 CPUs whose cgroup tree holds `files`.
    fn procs(cgroups: &str, mount_root: &str, filesystem: &str, files: &[(&str, &str)]) -> usize {
        let directory = tempfile::tempdir().unwrap();
        let write = |name: &str, contents: &str| {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, contents).unwrap();
            CString::new(path.to_str().unwrap()).unwrap()
        };
        for (name, contents) in files.iter() {
            write(&format!("the tree/{name}"), contents);
        }
        let tree = format!("{}/the\\040tree", directory.path().display());
        let mounts = format!("1 0 8:1 / / rw - ext4 sda rw\n2 1 0:9 {mount_root} {tree} rw shared:4 - {filesystem}\n");
        limit(16, || quota(&write("cgroup", cgroups), &write("mountinfo", &mounts)))
    }

    #[test]
    fn a_mask_of_any_size_is_counted() {
        for cpus in [64, 1024, 1088, 8192] {
            let kernel = |mask: &mut [u64]| match mask.get_mut(..cpus / 64) {
                Some(words) => {
                    words.fill(u64::MAX);
                    size_of_val(words) as isize
                }
                None => -libc::EINVAL as isize,
            };
            assert_eq!(count(&read_mask(kernel)), cpus);
        }
        assert_eq!(count(&read_mask(|_| -libc::EPERM as isize)), 1);
    }

    #[test]
    fn a_quota_rounds_up_and_the_tightest_ancestor_wins() {
        let with = |parent, leaf| {
            procs("0::/a/b\n", "/", "cgroup2 cgroup2 rw", &[("a/cpu.max", parent), ("a/b/cpu.max", leaf)])
        };
        assert_eq!(with("max 100000\n", "max 100000\n"), 16);
        assert_eq!(with("max 100000\n", "50000 100000\n"), 2);
        assert_eq!(with("max 100000\n", "250000 100000\n"), 3);
        assert_eq!(with("400000 100000\n", "800000 100000\n"), 4);
        assert_eq!(with("max 100000\n", "6400000 100000\n"), 16);
    }

    #[test]
    fn version_1_is_found_inside_a_container() {
        let with = |quota| {
            let files = [("cpu.cfs_quota_us", quota), ("cpu.cfs_period_us", "100000\n")];
            procs("3:cpuset:/\n2:cpu,cpuacct:/pod/7\n0::/\n", "/pod/7", "cgroup cgroup rw,cpu,cpuacct", &files)
        };
        assert_eq!(with("450000\n"), 5);
        assert_eq!(with("-1\n"), 16);
    }
}
