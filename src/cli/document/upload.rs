//! Makes a profile safe for the viewer's Share button, whichever version or tool wrote it.

use serde_json::Value;

use super::{Counter, Meta, Thread};

/// Has the viewer leave text fields out of an upload unless the user ticks a box.
pub(super) fn prepare(meta: &mut Meta, threads: &mut Vec<Thread>, counters: &mut [Counter]) {
    meta.rest.insert("updateChannel".into(), "release".into());
    move_hidden_threads_last(meta, threads, counters);
}

/// The viewer then leaves hidden threads out too, without renumbering those that `meta` names.
fn move_hidden_threads_last(meta: &mut Meta, threads: &mut Vec<Thread>, counters: &mut [Counter]) {
    let Some(visible) = &mut meta.initial_visible_threads else { return };
    visible.sort_unstable();
    visible.dedup();
    let mut numbered = Vec::from_iter(threads.drain(..).enumerate());
    numbered.sort_by_key(|(old_index, _)| visible.binary_search(old_index).is_err());
    let mut new_indexes = vec![0; numbered.len()];
    for (old_index, thread) in numbered {
        new_indexes[old_index] = threads.len();
        threads.push(thread);
    }

    for index in visible.iter_mut().chain(counters.iter_mut().map(|counter| &mut counter.main_thread_index)) {
        *index = new_indexes[*index];
    }
    if let Some(Value::Array(selected)) = meta.rest.get_mut("initialSelectedThreads") {
        let renumber = |index: &Value| new_indexes.get(index.as_u64()? as usize).map(|&index| Value::from(index));
        *selected = selected.iter().filter_map(renumber).collect();
    }
}
