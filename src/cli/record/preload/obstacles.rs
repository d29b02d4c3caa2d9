//! What keeps the preloaded library out of a program, and what to do about it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache, elf};

use crate::control::collector::FOLDER_VARIABLE;
use crate::os::process::user;

const OUR_MACHINE: u16 = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };

#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    Static,
    Setuid,
    OtherLibc,
    OtherArchitecture,
    OtherUser,
    ClearedEnvironment,
    Unknown,
}

impl Obstacle {
    /// For a program as a command line names it. A script stands for its interpreter.
    pub fn in_command(program: &OsStr) -> Option<Self> {
        let is_runnable = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
        let path = match program.as_bytes().contains(&b'/') {
            true => Some(PathBuf::from(program)).filter(is_runnable),
            false => env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_runnable),
        }?;
        Self::in_file(&interpreter_of(&path).unwrap_or(path))
    }

    /// For a process that runs without a recording, given its variables.
    pub fn in_process(pid: u32, environment: &io::Result<Vec<u8>>) -> Self {
        let Ok(environment) = environment else { return Self::OtherUser };
        let is_other_users = fs::metadata(format!("/proc/{pid}")).is_ok_and(|process| process.uid() != user());
        match Self::in_file(format!("/proc/{pid}/exe").as_ref()) {
            Some(obstacle) => obstacle,
            None if is_other_users => Self::OtherUser,
            None if !has_variable(environment, "LD_PRELOAD") || !has_variable(environment, FOLDER_VARIABLE) => {
                Self::ClearedEnvironment
            }
            None => Self::Unknown,
        }
    }

    fn in_file(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok().filter(|about| about.is_file())?;
        // SAFETY: the call takes no arguments.
        let group = unsafe { libc::getegid() };
        let has = |flag: u32| about.mode() & flag != 0;
        if (has(libc::S_ISUID) && about.uid() != user()) || (has(libc::S_ISGID) && about.gid() != group) {
            return Some(Self::Setuid);
        }
        let file = &ReadCache::new(File::open(path).ok()?);
        if FileKind::parse(file).ok()? == FileKind::Elf32 {
            return Some(Self::OtherArchitecture);
        }
        let header = elf::FileHeader64::<Endianness>::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, file).ok()?;
        match segments.iter().find_map(|segment| segment.interpreter(endian, file).ok()?) {
            _ if header.e_machine(endian) != OUR_MACHINE => Some(Self::OtherArchitecture),
            None => Some(Self::Static),
            Some(loader) if !Path::new(OsStr::from_bytes(loader)).file_name()?.as_bytes().starts_with(b"ld-linux") => {
                Some(Self::OtherLibc)
            }
            Some(_) => None,
        }
    }

    /// Several lines: the cause, and the remedy.
    pub fn explain(self, program: &Path) -> String {
        const LINK: &str = "If it is written in Rust, add the crate marker-profiler, and this first line of `main`:\n    \
                            profiler::start_from_env()?;";
        const START: &str = "If it is written in Rust, add the crate marker-profiler, and this first line of `main`:\n    \
                             profiler::start(profiler::Config::default().output(\"profile.json.gz\"))?;";
        let (cause, remedy) = match self {
            Self::Static => ("it is linked statically, so no library can be preloaded. Link it dynamically.", LINK),
            Self::Setuid => ("it is setuid or setgid, so it ignores LD_PRELOAD. Run `record` as its owner.", START),
            Self::OtherLibc => ("it uses another C library than glibc, such as musl. Build it for glibc.", LINK),
            Self::OtherArchitecture => {
                ("it is for another architecture. Use a `profiler` that is built for that.", LINK)
            }
            Self::OtherUser => ("it runs as another user, or is setuid. Run `record` as that user.", START),
            Self::ClearedEnvironment => {
                ("its parent has cleared its environment.", "Pass LD_PRELOAD and MARKER_PROFILER_FOLDER on to it.")
            }
            Self::Unknown => (
                "its glibc may be older than the one that `profiler` was built with, it could not create a file in \
                 the temporary folder, or it has a seccomp filter or was forked by a library.",
                LINK,
            ),
        };
        format!("{} was not recorded: {cause}\n{remedy}", program.display())
    }
}

/// `environment` is the text of a file `environ`.
pub fn has_variable(environment: &[u8], name: &str) -> bool {
    let mut entries = environment.split(|&byte| byte == 0);
    entries.any(|entry| entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"=")))
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut line = Vec::new();
    BufReader::new(File::open(script).ok()?.take(256)).read_until(b'\n', &mut line).ok()?;
    let name = line.strip_prefix(b"#!")?.trim_ascii().split(u8::is_ascii_whitespace).next()?;
    Some(OsStr::from_bytes(name).into())
}
