//! Writes the embedded libraries to files.
//!
//! A daemon that outlives the command keeps `LD_PRELOAD`, and so do its later children. If the file were gone, the
//! loader would complain each time, and another user could put a file of their own in its place. So the small shims
//! stay for good, in a folder that only this user can write. The large engine stays until another version finds it
//! unused.

use std::env;
use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::cli::record::Libraries;
use crate::os::process::user;
use crate::profile::{ENGINE, MALLOC_SHIM};

const LOADER: &str = "marker-profiler-loader.so";

pub struct Installed {
    folder: PathBuf,
    /// A shared lock on the folder, which says that its engine is in use.
    _lock: File,
}

impl Installed {
    pub fn shim(&self, samples_memory: bool) -> PathBuf {
        self.folder.join(if samples_memory { MALLOC_SHIM } else { LOADER })
    }
}

pub fn install(libraries: &Libraries) -> Result<Installed> {
    let mut failures = Vec::new();
    for cache in caches() {
        match install_in(&cache, libraries) {
            Ok(installed) => return Ok(installed),
            Err(error) => failures.push(format!("{}: {error:#}", cache.display())),
        }
    }
    bail!("there is no folder for the library to preload; name one in XDG_CACHE_HOME ({})", failures.join("; "))
}

fn caches() -> impl Iterator<Item = PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    // Root's programs may change their user, and no other can read root's home.
    let usual = if user() == 0 { Some("/var/cache".into()) } else { env::home_dir().map(|home| home.join(".cache")) };
    let lasting = chosen.into_iter().chain(usual).map(|cache| cache.join("marker-profiler"));
    lasting.chain([env::temp_dir().join(format!("marker-profiler-{}", user()))]).filter(|path| path.is_absolute())
}

fn install_in(cache: &Path, libraries: &Libraries) -> Result<Installed> {
    let cache = make_folder(cache)?;
    let folder = make_folder(&cache.join(format!("{:016x}", libraries.version)))?;
    let is_special = |byte: &u8| b" :$".contains(byte);
    ensure!(!folder.as_os_str().as_bytes().iter().any(is_special), "LD_PRELOAD cannot hold a space, `:` or `$`");
    ensure!(allows_code(&folder)?, "it is mounted with noexec");
    let lock = File::open(&folder)?;
    // A file system without locks refuses the exclusive one too, so nothing is removed there.
    let _ = lock.lock_shared();
    for (name, bytes) in [(ENGINE, libraries.engine), (LOADER, libraries.loader), (MALLOC_SHIM, libraries.malloc)] {
        write_if_missing(&folder, name, bytes).with_context(|| format!("cannot write {name}"))?;
    }
    for other in fs::read_dir(cache)?.flatten().map(|entry| entry.path()).filter(|other| *other != folder) {
        if let Ok(lock) = File::open(&other)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_file(other.join(ENGINE));
        }
    }
    Ok(Installed { folder, _lock: lock })
}

/// Returns its real path, if no other user can change what is there.
fn make_folder(path: &Path) -> Result<PathBuf> {
    let is_new = !path.exists();
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    let path = path.canonicalize()?;
    for folder in path.ancestors() {
        let (found, name) = (fs::metadata(folder)?, folder.display());
        ensure!([user(), 0].contains(&found.uid()), "{name} belongs to another user");
        // In a sticky folder, such as `/tmp`, others cannot replace what we have made. A group is often the user's own.
        let writers = if folder == path {
            0o022
        } else if found.mode() & libc::S_ISVTX == 0 {
            0o002
        } else {
            0
        };
        ensure!(found.mode() & writers == 0, "other users can write to {name}");
    }
    if is_new {
        // The umask may have kept other users from reading it.
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
    }
    Ok(path)
}

fn allows_code(folder: &Path) -> Result<bool> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: a `statvfs` is plain integers, the pointer is to a live one, and the path is a C string.
    let flags = unsafe {
        let mut about: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut about);
        about.f_flag
    };
    Ok(flags & libc::ST_NOEXEC == 0)
}

fn write_if_missing(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = folder.join(name);
    if fs::metadata(&path).is_ok_and(|found| found.len() == bytes.len() as u64) {
        return Ok(());
    }
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}
