//! The files that recorded processes leave in the scratch folder.
//!
//! | Name | Written by |
//! |---|---|
//! | `PID-TIME-IMAGE.rec` | a copy of the profiler that knows the folder: see `control::collector` |
//! | `PID-TIME.rec`, `PID-TIME.json` | one that knows only the variables: that of the last release, or of the portable back end. If it ends in good order, it saves the profile and removes the recording |
//!
//! A recording takes half a megabyte on the disk, of which a short process uses a few pages. So while the command runs,
//! each small one that is finished is read, and replaced with a copy that has holes for the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};

use crate::Profile;
use crate::buffer::copy::{Contents, Source};
use crate::buffer::layout::{Geometry, Word};
use crate::buffer::limits::fix_limits;
use crate::cli::input::Reader;
use crate::cli::terminal::{note, with_progress};
use crate::profile::timeline::Timeline;
use crate::sinks::recovery::RecordingFile;

const PROFILE: &str = ".json";
const RECORDING: &str = ".rec";
/// The folder for the copies.
const FINISHED: &str = "finished";
/// A recording that has used more than this is left as it is, and read at the end.
const SMALL: usize = 2 << 20;
/// After Ctrl-C a shell ends at once, while its children are still at work.
const GRACE: Duration = Duration::from_secs(2);

/// The variables for a copy that does not know the folder. The time tells apart the runs of one pid, as after `exec`.
pub fn variables(scratch: &Path) -> Vec<(&'static str, OsString)> {
    let folder = Vec::from_iter(scratch.as_os_str().as_encoded_bytes().split(|&byte| byte == b'%')).join(&b"%%"[..]);
    // SAFETY: the pieces were split at ASCII, and joined with ASCII.
    let folder = unsafe { OsString::from_encoded_bytes_unchecked(folder) };
    let pattern = |suffix| Path::new(&folder).join(format!("%p-%t{suffix}")).into_os_string();
    let mut variables = vec![("PROFILER_OUTPUT", pattern(PROFILE))];
    if !cfg!(portable) {
        variables.extend([("PROFILER_RECORDING_FILE", pattern(RECORDING)), ("PROFILER_FOLLOW_FORKS", "1".into())]);
    }
    variables
}

/// One recording's name, without its extension. Runs are ordered by their start.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    time: String,
    pub pid: u32,
    /// What the recordings of one program in one process share.
    pub image: Option<String>,
}

impl Run {
    fn of_file(name: &str) -> Option<Self> {
        // The dump of a crash, `.json.rec`, holds the same as the recording.
        let stem =
            name.strip_suffix(RECORDING).filter(|stem| !stem.ends_with(PROFILE)).or(name.strip_suffix(PROFILE))?;
        let mut parts = stem.split('-').map(str::to_owned);
        Some(Self { pid: parts.next()?.parse().ok()?, time: parts.next()?, image: parts.next() })
    }

    fn path(&self, folder: &Path, extension: &str) -> PathBuf {
        let image = self.image.as_ref().map(|image| format!("-{image}")).unwrap_or_default();
        folder.join(format!("{}-{}{image}{extension}", self.pid, self.time))
    }
}

pub enum Recorded {
    Saved(Box<Timeline<'static>>),
    Raw(Box<Profile>),
}

pub struct Collector<'a> {
    scratch: &'a Path,
    /// The runs that have been read, and the large ones that are known to be finished.
    read: BTreeMap<Run, Profile>,
    large: BTreeSet<Run>,
}

impl<'a> Collector<'a> {
    pub fn new(scratch: &'a Path) -> Self {
        fix_limits();
        Self { scratch, read: BTreeMap::new(), large: BTreeSet::new() }
    }

    /// Reads the small recordings that have been finished since the last call. Returns the runs that were unfinished at
    /// any time since, and whether each still is.
    pub fn sweep(&mut self) -> Vec<(Run, bool)> {
        let runs = self.runs().unwrap_or_default();
        let new = Vec::from_iter(runs.into_iter().filter(|run| !self.large.contains(run)));
        new.into_iter().map(|run| (run.clone(), self.is_unfinished(run))).collect()
    }

    fn is_unfinished(&mut self, run: Run) -> bool {
        if run.image.is_none() {
            // A zombie has no executable.
            let is_alive = fs::read_link(format!("/proc/{}/exe", run.pid)).is_ok();
            return is_alive && !run.path(self.scratch, PROFILE).exists();
        }
        let Ok(file) = RecordingFile::open(&run.path(self.scratch, RECORDING)) else { return false };
        // A file is locked before it gets its header. One without a header may be about to be locked.
        let Some(used) = used_length(&file) else { return false };
        if file.is_in_use() {
            return true;
        }
        let profile = used_length(&file).filter(|_| used <= SMALL).and_then(|used| self.compact(&run, &file, used));
        match profile {
            Some(profile) => _ = self.read.insert(run, profile),
            None => _ = self.large.insert(run),
        }
        false
    }

    /// If this fails, the file stays, and reading it at the end tells why.
    fn compact(&self, run: &Run, file: &RecordingFile, used: usize) -> Option<Profile> {
        let mut bytes = InMemory(vec![0; used]);
        file.read(0, &mut bytes.0)?;
        let profile = Profile::new(Contents::read(&bytes).ok()?, None).ok()?;
        let finished = self.scratch.join(FINISHED);
        // The copy matters only if this command is killed, so a full disk is no reason to keep the larger file.
        let _ =
            fs::create_dir_all(&finished).and_then(|()| write_with_holes(&run.path(&finished, RECORDING), &bytes.0));
        fs::remove_file(run.path(self.scratch, RECORDING)).ok()?;
        Some(profile)
    }

    fn runs(&self) -> Result<BTreeSet<Run>> {
        let files = fs::read_dir(self.scratch).with_context(|| format!("cannot list {}", self.scratch.display()))?;
        Ok(files.filter_map(|file| Run::of_file(file.ok()?.file_name().to_str()?)).collect())
    }

    /// What was recorded in each run, and why some cannot be read.
    pub fn finish(mut self, reader: &Reader) -> Result<(BTreeMap<Run, Recorded>, Vec<Error>)> {
        let deadline = Instant::now() + GRACE;
        let mut running = HashSet::new();
        loop {
            // This is asked first, as a process that has ended by then has left all its files.
            let has_orphans = super::signals::has_orphans();
            running.clear();
            running
                .extend(self.sweep().into_iter().filter(|(_, is_unfinished)| *is_unfinished).map(|(run, _)| run.pid));
            if (running.is_empty() && !has_orphans) || Instant::now() >= deadline {
                break;
            }
            sleep(Duration::from_millis(10));
        }
        for pid in running {
            note(format_args!("Process {pid} is still running; the profile has what it recorded so far."));
        }
        let (mut all, mut failures) = (BTreeMap::new(), Vec::new());
        for run in self.runs()? {
            match self.read_run(&run, reader) {
                Ok(recorded) => all.extend(recorded.map(|recorded| (run, recorded))),
                Err(error) => failures.push(error),
            }
        }
        all.extend(self.read.into_iter().map(|(run, profile)| (run, Recorded::Raw(profile.into()))));
        Ok((all, failures))
    }

    /// `None` if the process was killed before its recording began.
    fn read_run(&self, run: &Run, reader: &Reader) -> Result<Option<Recorded>> {
        let (saved, recording) = (run.path(self.scratch, PROFILE), run.path(self.scratch, RECORDING));
        if !saved.exists() {
            let file = RecordingFile::open(&recording);
            if file.as_ref().is_ok_and(|file| used_length(file).is_none()) {
                return Ok(None);
            }
            let decode = || Ok::<_, Error>(file?.decode(&recording)?.0);
            match with_progress("Recovering", decode).with_context(|| format!("cannot read {}", recording.display())) {
                Ok(profile) => return Ok(Some(Recorded::Raw(profile.into()))),
                // The process may have finished, and removed its recording, just now.
                Err(_) if saved.exists() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(Recorded::Saved(reader.read(&saved)?.into())))
    }
}

/// How much of a file has ever been written. `None` if it has no header yet.
fn used_length(file: &RecordingFile) -> Option<usize> {
    let geometry = Geometry::checked(file.header(Word::BlockSize)?, file.header(Word::Blocks)?)?;
    // The last release does not count its blocks there.
    let used = file.header(Word::RingPosition).filter(|_| file.header(Word::Version) != Some(1));
    Some(geometry.block(used.map_or(geometry.blocks, |used| geometry.blocks.min(used as usize))))
}

fn write_with_holes(path: &Path, bytes: &[u8]) -> io::Result<()> {
    const PAGE: usize = 4096;
    let mut file = File::create(path)?;
    for (number, page) in bytes.chunks(PAGE).enumerate().filter(|(_, page)| **page != [0; PAGE]) {
        file.seek(SeekFrom::Start((number * PAGE) as u64))?;
        file.write_all(page)?;
    }
    file.set_len(bytes.len() as u64)
}

/// To read a file word by word would take tens of thousands of system calls.
struct InMemory(Vec<u8>);

impl Source for InMemory {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Option<()> {
        out.copy_from_slice(self.0.get(offset..)?.get(..out.len())?);
        Some(())
    }
}
