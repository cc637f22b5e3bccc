//! The memory that this process can have.

use std::fs;
use std::path::Path;

use sysinfo::{MemoryRefreshKind, System};

/// The machine's memory, or less if a control group limits it. `None` if the system does not tell.
pub(super) fn memory() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        Some(system.total_memory()),
        limit_of(&groups, Path::new("/sys/fs/cgroup")),
    ];
    limits
        .into_iter()
        .flatten()
        .filter(|bytes| *bytes > 0)
        .min()
}

/// `sysinfo` reads only the root's limit. Outside a container, a scheduler limits a group further down.
fn limit_of(groups: &str, mount: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| {
            fs::read_to_string(root.join(group).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("jobs/memory.max", "2000"),
            ("jobs/7/memory.max", "max"),
            ("other/memory.max", "5"),
            ("memory/memory.limit_in_bytes", "3000"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{limit}\n")).unwrap();
        }
        assert_eq!(limit_of("0::/jobs/7\n", mount.path()), Some(2000));
        assert_eq!(
            limit_of("5:cpu:/other\n4:memory:/docker/abc\n", mount.path()),
            Some(3000)
        );
        assert_eq!(limit_of("0::/\n", mount.path()), None);
    }
}
