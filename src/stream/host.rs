//! What this machine, or the container or cluster job that we run in, can spare.

use std::{env, fs, path::Path};

use super::runner::STACK_BYTES;

/// The limits on a process, each with the line of its status that tells how much is taken.
const ADDRESS_SPACE: [&str; 2] = ["Max address space", "VmSize:"];
const DATA: [&str; 2] = ["Max data size", "VmData:"];

/// The number of threads to use. It respects CPU affinity and cgroup quotas. The stacks of both
/// pools take at most half of what the limits on the process leave.
pub fn default_threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    free_in_process().map_or(cores, |free| (free / (4 * STACK_BYTES)).clamp(1, cores))
}

/// Half of the memory that is to be had, once two pools of `threads` have started. The planner
/// takes only what speeds the job up.
pub fn default_memory(threads: usize) -> usize {
    const WHERE_UNKNOWN: usize = 4 << 30;
    let limits = [
        number_after("MemAvailable:", &read("/proc/meminfo")).map(|kib| kib << 10),
        cgroup_limit(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup")),
        slurm_limit(|name| env::var(name).ok()?.parse().ok()),
        free_in_process().map(|free| free.saturating_sub((2 * threads + 2) * STACK_BYTES)),
    ];
    limits.into_iter().flatten().min().map_or(WHERE_UNKNOWN, |bytes| bytes / 2)
}

/// glibc sets 64 MiB of addresses aside for each thread that allocates. Under a limit on the
/// address space, this makes the threads share an eighth of the free addresses instead.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Some(free) = free_under(ADDRESS_SPACE) {
        let arenas = (free / 8 / (64 << 20)).clamp(1, 1024);
        // SAFETY: it takes no pointer, and any thread may call it.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
    }
}

/// What `ulimit -v` and `ulimit -d` leave, beside the arenas.
fn free_in_process() -> Option<usize> {
    let addresses = free_under(ADDRESS_SPACE).map(|free| free - free / 8);
    addresses.into_iter().chain(free_under(DATA)).min()
}

fn free_under([limit, taken]: [&str; 2]) -> Option<usize> {
    let limit = number_after(limit, &read("/proc/self/limits"))?;
    Some(limit.saturating_sub(number_after(taken, &read("/proc/self/status"))? << 10))
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn number_after(label: &str, text: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// The memory limit of a Slurm job, which a cluster may enforce without cgroups. Slurm counts in
/// MiB, and 0 means the whole node.
fn slurm_limit(variable: impl Fn(&str) -> Option<usize>) -> Option<usize> {
    let cpus = variable("SLURM_CPUS_PER_TASK").or(variable("SLURM_CPUS_ON_NODE")).unwrap_or(1);
    let of_cpus = variable("SLURM_MEM_PER_CPU").and_then(|each| each.checked_mul(cpus));
    let limits = variable("SLURM_MEM_PER_NODE").into_iter().chain(of_cpus);
    limits.filter(|&it| it > 0).min()?.checked_mul(1 << 20)
}

/// The least limit on our group or any above it, under either version of cgroups.
fn cgroup_limit(root: &Path, memberships: &str) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (folder, file) = match controllers {
            "" => ("", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let texts = groups
            .filter_map(|group| fs::read_to_string(root.join(folder).join(group).join(file)).ok());
        texts.filter_map(|text| text.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_above_us_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("slurm/memory.max", "1000\n"),
            ("slurm/job/memory.max", "max\n"),
            ("other/memory.max", "5\n"),
            ("memory/box/memory.limit_in_bytes", "700\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit(root.path(), "0::/slurm/job\n"), Some(1000));
        assert_eq!(cgroup_limit(root.path(), "3:cpu:/other\n2:memory:/box\n"), Some(700));
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), None);
        assert_eq!(
            number_after("MemAvailable:", "MemTotal: 9 kB\nMemAvailable:   4 kB\n"),
            Some(4)
        );
    }

    #[test]
    fn a_slurm_job_has_its_allowance() {
        let limit = |set: &[(&str, usize)]| {
            slurm_limit(|name| set.iter().find(|it| name.ends_with(it.0)).map(|it| it.1))
        };
        assert_eq!(limit(&[("MEM_PER_NODE", 500), ("CPUS_ON_NODE", 4)]), Some(500 << 20));
        assert_eq!(limit(&[("MEM_PER_CPU", 100), ("CPUS_ON_NODE", 4)]), Some(400 << 20));
        assert_eq!(limit(&[("MEM_PER_NODE", 0)]), None);
    }
}
