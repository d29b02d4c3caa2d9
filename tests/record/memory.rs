//! `profiler record --memory`

use crate::*;

pub fn tests() -> Vec<support::Test> {
    support::tests![each_relative_of_malloc_shows_its_leak, a_block_is_not_counted_again_by_the_allocator]
}

const MEBIBYTE: f64 = (1 << 20) as f64;

fn allocations_under<'a>(profile: &'a ProfileFile, function: &'a str) -> impl Iterator<Item = &'a Sample> {
    profile.threads.iter().flat_map(|thread| &thread.allocations).filter(move |it| it.stack.has(function))
}

fn retained_mebibytes(profile: &ProfileFile, function: &str) -> f64 {
    allocations_under(profile, function).map(|allocation| allocation.weight).sum::<f64>() / MEBIBYTE
}

fn each_relative_of_malloc_shows_its_leak() {
    compile("leaks");
    assert_same_as_without("--memory", &["./leaks"]);
    let leaks = profile();
    for name in ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign", "valloc", "strdup"] {
        // Each block is sampled with a chance of 98%.
        let retained = retained_mebibytes(&leaks, &format!("by_{name}"));
        assert!((6.0..8.5).contains(&retained), "{name}: {retained} MiB");
    }
    assert!(allocations_under(&leaks, "by_malloc").all(|it| it.stack.names()[..2] == ["by_malloc", "main"]));
    assert!(allocations_under(&leaks, "tidy").count() > 400);
    assert_eq!(retained_mebibytes(&leaks, "tidy"), 0.0);

    record("./leaks").run().assert_success();
    assert_eq!(allocations_under(&profile(), "main").count(), 0);
    assert!(record("--memory true").run().stderr.contains("no allocation was sampled"));
}

fn a_block_is_not_counted_again_by_the_allocator() {
    linked::record_program("--memory", "allocator");
    let retained = retained_mebibytes(&profile(), "leak_through_allocator");
    assert!((56.0..72.0).contains(&retained), "{retained} MiB");
}
