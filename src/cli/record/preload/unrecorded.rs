//! Notices the command's descendants that run without a recording, so that the profile does not silently lack them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use super::obstacles::{Obstacle, has_variable};
use crate::control::collector;

/// Listing the processes may take this share of a core.
const TIME_SHARE: u32 = 200;

#[derive(Default)]
pub struct Unrecorded {
    /// The processes that had no recording at the last look, with their programs. They may only have been starting.
    suspects: HashMap<u32, PathBuf>,
    /// The warnings about those that still had none at the next.
    found: HashMap<u32, String>,
    next_look: Option<Instant>,
}

impl Unrecorded {
    /// Looks at `root` and its descendants. `recorded` has the processes that have a recording now, or have finished
    /// one since the last call.
    pub fn look(&mut self, root: u32, recorded: &HashSet<u32>) {
        self.found.retain(|pid, _| !recorded.contains(pid));
        let began = Instant::now();
        if self.next_look.is_some_and(|due| began < due) {
            return;
        }
        let earlier = std::mem::take(&mut self.suspects);
        for pid in family_of(root).into_iter().filter(|pid| !recorded.contains(pid)) {
            let Some(program) = program_of(pid) else { continue };
            if earlier.get(&pid) == Some(&program)
                && !self.found.contains_key(&pid)
                && let Some(obstacle) = obstacle_in(pid)
            {
                self.found.insert(pid, obstacle.explain(&program));
            }
            self.suspects.insert(pid, program);
        }
        self.next_look = Some(began + began.elapsed() * TIME_SHARE);
    }

    pub fn warnings(&self) -> Vec<String> {
        BTreeSet::from_iter(self.found.values().cloned()).into_iter().collect()
    }
}

/// A process and its descendants.
fn family_of(root: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![root], 0);
    while let Some(pid) = family.get(next) {
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            family.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        next += 1;
    }
    family
}

/// `None` for a process that has ended, and so has no command line.
fn program_of(pid: u32) -> Option<PathBuf> {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let first_word = command_line.split(|&byte| byte == 0).next().filter(|word| !word.is_empty())?;
    Some(fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_else(|_| crate::symbols::path_from(first_word)))
}

/// `None` if the process is not meant to be recorded, is recorded under the id of another pid namespace, or has ended.
fn obstacle_in(pid: u32) -> Option<Obstacle> {
    let environment = fs::read(format!("/proc/{pid}/environ"));
    let is_wanted = |environment: &Vec<u8>| collector::is_wanted(|name| has_variable(environment, name));
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let has_recording = maps.split(|&byte| byte == b'\n').any(|line| line.ends_with(b".rec"));
    let obstacle = Obstacle::in_process(pid, &environment);
    (environment.as_ref().map_or(true, is_wanted) && !has_recording && program_of(pid).is_some()).then_some(obstacle)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_grandchild_without_the_variables_is_named_until_it_has_a_recording() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "env -i sh -c 'echo $$; read line'; true"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        let grandchild = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        let mut unrecorded = Unrecorded::default();
        let mut look = |recorded: &[u32]| {
            unrecorded.next_look = None;
            unrecorded.look(shell.id(), &HashSet::from_iter(recorded.iter().copied()));
            unrecorded.warnings()
        };
        assert_eq!(look(&[shell.id()]), [""; 0]);
        assert!(
            matches!(&look(&[shell.id()])[..], [text] if text.contains("sh was not recorded: its parent has cleared"))
        );
        assert_eq!(look(&[shell.id(), grandchild]), [""; 0]);
        shell.wait().unwrap();
    }
}
