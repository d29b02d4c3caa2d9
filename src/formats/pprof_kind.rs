//! What a pprof file can measure.

/// What [`Profile::write_pprof`](crate::Profile::write_pprof) writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PprofKind {
    /// Time on a CPU, as the sample type `cpu`.
    Cpu,
    /// All of each thread's time, as `wall`.
    Wall,
    /// Time blocked, waiting for a CPU or stopped, as `off_cpu`.
    Waits,
    /// What the feature `allocator` has sampled, with Go's sample types: `alloc_objects` and `alloc_space` for all the
    /// allocations in the profile, and `inuse_objects` and `inuse_space` for those that are live at its end.
    Heap,
}
