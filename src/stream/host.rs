//! What this machine, or the container or cluster job that we run in, can spare.

use std::{fs, path::Path};

/// Respects CPU affinity and cgroup quotas.
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Half of the memory that is to be had. The planner takes only what speeds the job up.
pub fn default_memory() -> usize {
    const WHERE_UNKNOWN: usize = 4 << 30;
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let limits = [
        available(&read("/proc/meminfo")),
        cgroup_limit(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup")),
    ];
    limits.into_iter().flatten().min().map_or(WHERE_UNKNOWN, |bytes| bytes / 2)
}

fn available(meminfo: &str) -> Option<usize> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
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
        assert_eq!(available("MemTotal: 9 kB\nMemAvailable:   4 kB\n"), Some(4096));
    }
}
