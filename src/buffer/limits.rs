//! The limits that Linux puts on this process's memory, read from its files. Where those are missing, none is known.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Cgroup v1 reports "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 62;

/// An amount of memory that is about to be allocated, in bytes, by the limits that it counts against.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// From the allocator. These count against every limit.
    pub(crate) heap: usize,
    /// More that count only against a cgroup's limit.
    pub(crate) resident: usize,
    /// More that count only against the limit on address space.
    pub(crate) mapped: usize,
}

impl Need {
    pub(crate) fn heap(bytes: usize) -> Self {
        Self { heap: bytes, resident: 0, mapped: 0 }
    }
}

#[derive(Clone)]
pub(super) struct Limits {
    /// `RLIMIT_DATA` and `RLIMIT_AS`.
    data: Option<u64>,
    address_space: Option<u64>,
    /// Those of the process's cgroups and their ancestors that have a limit.
    cgroups: Vec<Cgroup>,
}

static FIXED: OnceLock<Limits> = OnceLock::new();

/// Takes the present limits to hold for good, in a process that reads thousands of recordings in a row.
#[cfg(feature = "cli")]
pub(crate) fn fix_limits() {
    FIXED.get_or_init(Limits::read);
}

impl Limits {
    pub(super) fn read() -> Self {
        if let Some(fixed) = FIXED.get() {
            return fixed.clone();
        }
        if !cfg!(target_os = "linux") {
            return Self { data: None, address_space: None, cgroups: Vec::new() };
        }
        // Unlike `self`, `thread-self` still answers after the main thread has ended.
        let limits = read("/proc/thread-self/limits");
        Self {
            data: number_after(&limits, "Max data size"),
            address_space: number_after(&limits, "Max address space"),
            cgroups: Cgroup::find(Path::new("/sys/fs/cgroup"), &read("/proc/thread-self/cgroup")),
        }
    }

    pub(super) fn bounds_address_space(&self) -> bool {
        self.address_space.is_some()
    }

    pub(super) fn allow(&self, need: Need) -> bool {
        let with_heap = |more: usize| need.heap.saturating_add(more) as u64;
        let has_rlimit = self.data.is_some() || self.address_space.is_some();
        let status = if has_rlimit { read("/proc/thread-self/status") } else { String::new() };
        let fits = |limit: Option<u64>, label: &str, bytes: u64| {
            limit.is_none_or(|limit| bytes <= limit.saturating_sub(number_after(&status, label).unwrap_or(0) << 10))
        };
        fits(self.data, "VmData:", with_heap(0))
            && fits(self.address_space, "VmSize:", with_heap(need.mapped))
            && self.cgroups.iter().all(|cgroup| cgroup.has_room_for(with_heap(need.resident)))
    }
}

/// What one version of cgroups calls things.
struct Names {
    limit: &'static str,
    usage: &'static str,
    /// The rows of `memory.stat` that the kernel frees before it kills. Files in a tmpfs are not among them.
    reclaimable: &'static [&'static str],
}

const V1: Names = Names {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file ", "total_inactive_file "],
};
const V2: Names = Names {
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: &["active_file ", "inactive_file ", "slab_reclaimable "],
};

#[derive(Clone)]
struct Cgroup {
    folder: PathBuf,
    names: &'static Names,
    limit: u64,
}

impl Cgroup {
    /// `memberships` is the text of `/proc/self/cgroup`.
    fn find(root: &Path, memberships: &str) -> Vec<Self> {
        let mut cgroups = Vec::new();
        for line in memberships.lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let names = match controllers {
                "" => &V2,
                _ if controllers.split(',').any(|controller| controller == "memory") => &V1,
                _ => continue,
            };
            // A container may see its own cgroup as the root, whatever the path says.
            for ancestor in Path::new(path.trim_start_matches('/')).ancestors() {
                let folder = root.join(controllers).join(ancestor);
                if let Some(limit) = number_in(&folder.join(names.limit)).filter(|&limit| limit < UNLIMITED) {
                    cgroups.push(Self { folder, names, limit });
                }
            }
        }
        cgroups
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        let usage = number_in(&self.folder.join(self.names.usage)).unwrap_or(0);
        // The statistics are slow to gather, so they are read only if they can change the answer.
        if bytes <= self.limit.saturating_sub(usage) {
            return true;
        }
        let statistics = read(self.folder.join("memory.stat"));
        let reclaimable = self.names.reclaimable.iter().filter_map(|row| number_after(&statistics, row)).sum();
        bytes <= self.limit.saturating_sub(usage.saturating_sub(reclaimable))
    }
}

/// Empty if it cannot be read. A thread's name, which `status` holds, need not be UTF-8.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn number_in(path: &Path) -> Option<u64> {
    read(path).trim().parse().ok()
}

/// The first word after the `label` that starts a line, if it is a number.
fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that a process with these memberships, among cgroups with these files, may take exactly `room` bytes.
    #[track_caller]
    fn assert_room(memberships: &str, files: &[(&str, &str)], room: usize) {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let limits = Limits { data: None, address_space: None, cgroups: Cgroup::find(root.path(), memberships) };
        assert!(limits.allow(Need { mapped: 1 << 40, ..Need::heap(room) }));
        assert!(!limits.allow(Need { resident: 1, ..Need::heap(room) }));
    }

    #[test]
    fn the_tightest_ancestor_counts_and_page_cache_is_room() {
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "990\n"),
            ("pod/memory.stat", "anon 600\nfile 390\nshmem 90\ninactive_file 200\nactive_file 100\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/worker/memory.max", "900\n"),
            ("pod/app/worker/memory.current", "100\n"),
        ];
        assert_room("0::/pod/app/worker\n", &files, 310);
    }

    #[test]
    fn a_version_1_container_finds_its_limit_at_the_root() {
        let files = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "800\n"),
            ("memory/memory.stat", "inactive_file 1\nactive_file 2\ntotal_inactive_file 30\ntotal_active_file 40\n"),
            ("memory/docker/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_room("5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n", &files, 270);
    }
}
