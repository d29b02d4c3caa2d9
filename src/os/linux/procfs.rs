//! What `/proc` says about this process and its threads.

use std::ffi::CStr;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::{fmt, fs};

use super::descriptor::{self, Descriptor};
use super::memory::MemoryReader;

/// A short path, on the stack.
pub(super) struct PathBuffer([u8; 64]);

impl PathBuffer {
    pub(super) fn new(path: fmt::Arguments) -> Self {
        let mut bytes = [0; 64];
        let _ = (&mut bytes[..63]).write_fmt(path);
        Self(bytes)
    }

    pub(super) fn get(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// A short file, read from its start.
pub(super) fn read<R>(file: &Descriptor, parse: impl FnOnce(&[u8]) -> Option<R>) -> io::Result<R> {
    let mut bytes = [0; 1024];
    let len = file.read_at(&mut bytes, 0)?;
    parse(&bytes[..len]).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub(super) fn read_file<R>(path: &CStr, parse: impl FnOnce(&[u8]) -> Option<R>) -> io::Result<R> {
    read(&Descriptor::open(path)?, parse)
}

/// Calls `visit` with each line of a file. A very long line, such as a list of groups, comes in pieces.
pub(super) fn for_each_line(path: &CStr, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let file = Descriptor::open(path)?;
    let (mut bytes, mut carried, mut offset) = ([0; 2048], 0, 0);
    loop {
        let added = file.read_at(&mut bytes[carried..], offset)?;
        if added == 0 {
            return Ok(());
        }
        offset += added as u64;
        let len = carried + added;
        let whole = match bytes[..len].iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if len == bytes.len() => len,
            None => 0,
        };
        bytes[..whole].split(|&byte| byte == b'\n').for_each(&mut visit);
        bytes.copy_within(whole..len, 0);
        carried = len - whole;
    }
}

/// The number that follows `key`, if the line starts with that.
pub(super) fn number_in_line(line: &[u8], key: &str) -> Option<u64> {
    words(line.strip_prefix(key.as_bytes())?).next()?.parse().ok()
}

/// The number that follows `key` in the first line of a file that starts with it.
pub(super) fn number_in_file(path: &CStr, key: &str) -> Option<u64> {
    let mut number = None;
    for_each_line(path, |line| number = number.or_else(|| number_in_line(line, key))).ok()?;
    number
}

/// A soft limit, by its name in `/proc/self/limits`; `None` if there is none, or no telling.
pub(crate) fn limit(name: &str) -> Option<u64> {
    number_in_file(c"/proc/thread-self/limits", name)
}

/// The major and minor number that `text` starts with.
pub(super) fn version(text: &[u8]) -> Option<[u32; 2]> {
    let mut numbers = text.split(|byte| !byte.is_ascii_digit());
    let mut number = || str::from_utf8(numbers.next()?).ok()?.parse().ok();
    Some([number()?, number()?])
}

pub(super) fn kernel_version() -> Option<[u32; 2]> {
    read_file(c"/proc/sys/kernel/osrelease", version).ok()
}

/// Fails unless `/proc` is there, and numbers threads as we do. Not for the recording path.
pub(crate) fn check() -> io::Result<()> {
    if fs::read_link("/proc/self")? != Path::new(&std::process::id().to_string()) {
        return Err(io::Error::other("it is that of another pid namespace"));
    }
    Ok(())
}

/// A file that is read again and again. It stays open only in a descriptor table of our own: in the program's, the
/// program could close it and reuse its number.
pub(super) struct PolledFile<'a> {
    path: &'a CStr,
    kept: Option<Descriptor>,
}

impl<'a> PolledFile<'a> {
    pub(super) fn new(path: &'a CStr, has_own_table: bool) -> Self {
        Self { path, kept: if has_own_table { Descriptor::open(path).ok() } else { None } }
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&Descriptor) -> io::Result<R>) -> io::Result<R> {
        match &self.kept {
            Some(file) => work(file),
            None => work(&Descriptor::open(self.path)?),
        }
    }
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &str> {
    str::from_utf8(text).unwrap_or("").split_ascii_whitespace()
}

/// The first number among the two words that follow the word `key`.
pub(super) fn number_after(text: &[u8], key: &str) -> Option<u64> {
    words(text).skip_while(|word| *word != key).take(3).find_map(|word| word.parse().ok())
}

/// The process's list of threads.
pub(crate) struct Tasks(PolledFile<'static>);

impl Tasks {
    pub(crate) fn new(has_own_table: bool) -> Self {
        Self(PolledFile::new(c"/proc/self/task", has_own_table))
    }

    /// The number of threads, from the folder's link count. That is much cheaper than listing them.
    pub(crate) fn count(&self) -> Option<usize> {
        let status = match &self.0.kept {
            Some(folder) => folder.status(),
            None => descriptor::status_at(libc::AT_FDCWD as usize, self.0.path, 0),
        };
        (status.ok()?.st_nlink as usize).checked_sub(2)
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(u32)) -> io::Result<()> {
        self.0.with(|folder| folder.for_each_number(visit))
    }
}

/// One of a thread's files. Its reads fail with `ESRCH` once the thread has ended, even if the tid is reused.
pub(crate) struct TaskFile(Descriptor);

/// What a thread's `stat` file says.
pub(crate) struct Stat {
    /// Padded with zeros.
    pub(crate) name: [u8; 16],
    pub(crate) is_runnable: bool,
    pub(crate) is_zombie: bool,
    pub(crate) is_exiting: bool,
    /// Bit `n - 1` for signal `n`.
    pub(crate) blocked_signals: u64,
}

/// What a thread's `schedstat` file says.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scheduling {
    /// Nanoseconds on a run queue. A wait counts when it is over.
    pub(crate) waited: u64,
    pub(crate) switches: u64,
}

/// What a thread's `sched` file says.
#[derive(Clone, Copy)]
pub(crate) struct SchedCounts {
    pub(crate) migrations: u64,
    /// How often it has blocked.
    pub(crate) waits: u64,
}

/// Where a thread that is not running entered the kernel.
pub(crate) struct BlockedCall {
    pub(crate) sp: u64,
    /// An address within the instruction that it is at.
    pub(crate) pc: u64,
    /// The number of the system call. It is negative in a page fault, or when the thread is stopped.
    call: libc::c_long,
    arguments: [u64; 6],
}

impl BlockedCall {
    /// Whether it waits for signals, or with a mask other than its own. Any signal of ours would then disturb it.
    pub(crate) fn waits_with_signal_mask(&self) -> bool {
        const IO_PGETEVENTS: libc::c_long = if cfg!(target_arch = "x86_64") { 333 } else { 292 };
        const IORING_ENTER_EXT_ARG: u64 = 8;
        // Calls with too many arguments take a struct instead, whose first field is the mask's address.
        let names_a_mask = |address: u64| {
            let mut mask = [0xff; 8];
            address != 0 && (MemoryReader::new(false).read(address, &mut mask) != 8 || mask != [0; 8])
        };
        let [.., fourth, fifth, sixth] = self.arguments;
        match self.call {
            libc::SYS_rt_sigtimedwait | libc::SYS_rt_sigsuspend => true,
            libc::SYS_ppoll => fourth != 0,
            libc::SYS_io_uring_enter if fourth & IORING_ENTER_EXT_ARG != 0 => names_a_mask(fifth),
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 | libc::SYS_io_uring_enter => fifth != 0,
            libc::SYS_pselect6 | IO_PGETEVENTS => names_a_mask(sixth),
            _ => false,
        }
    }
}

impl TaskFile {
    pub(crate) fn open(tid: u32, name: &str) -> io::Result<Self> {
        Descriptor::open(PathBuffer::new(format_args!("/proc/self/task/{tid}/{name}")).get()).map(Self)
    }

    /// Parses the file `stat`.
    pub(crate) fn stat(&self) -> io::Result<Stat> {
        const PF_EXITING: u32 = 4;
        read(&self.0, |text| {
            let (open, close) =
                (text.iter().position(|&byte| byte == b'(')?, text.iter().rposition(|&byte| byte == b')')?);
            let mut rest = words(&text[close + 1..]);
            let state = rest.next()?;
            let is_exiting = rest.nth(5)?.parse::<u32>().ok()? & PF_EXITING != 0;
            let (name, blocked_signals) = (padded_name(text.get(open + 1..close)?), rest.nth(22)?.parse().ok()?);
            Some(Stat { name, is_runnable: state == "R", is_zombie: state == "Z", is_exiting, blocked_signals })
        })
    }

    /// Parses the file `schedstat`.
    pub(crate) fn scheduling(&self) -> io::Result<Scheduling> {
        read(&self.0, |text| {
            let mut numbers = words(text).skip(1).map(|word| word.parse().ok());
            Some(Scheduling { waited: numbers.next()??, switches: numbers.next()?? })
        })
    }

    /// Parses the file `sched`.
    pub(crate) fn sched_counts(&self) -> io::Result<SchedCounts> {
        // With `sched_schedstats` on, some thirty more lines come before the last that we need.
        let mut bytes = [0; 4096];
        let len = self.0.read_at(&mut bytes, 0)?;
        // The first line has the thread's name, which may be any bytes.
        let text = bytes[..len].splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
        let numbers = number_after(text, "se.nr_migrations").zip(number_after(text, "nr_voluntary_switches"));
        numbers
            .map(|(migrations, waits)| SchedCounts { migrations, waits })
            .ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Parses the file `syscall`. Returns `None` if the thread is running, or about to.
    pub(crate) fn blocked(&self) -> io::Result<Option<BlockedCall>> {
        read(&self.0, |text| {
            let mut words = words(text);
            let Ok(call) = words.next()?.parse::<libc::c_long>() else { return Some(None) };
            let mut numbers = [0; 8];
            let len = numbers.iter_mut().zip(words).map(|(number, word)| *number = hexadecimal(word)).count();
            let &[sp, pc] = numbers[..len].last_chunk()?;
            // The kernel gives the address after a system call, but that of an instruction that has faulted.
            #[cfg(target_arch = "x86_64")]
            let pc = if call == libc::SYS_vfork && super::cpu::is_in_vfork(pc) { numbers[0] } else { pc };
            let pc = pc.wrapping_sub((call >= 0).into());
            Some(Some(BlockedCall { sp, pc, call, arguments: *numbers.first_chunk()? }))
        })
    }
}

pub(super) fn padded_name(name: &[u8]) -> [u8; 16] {
    let (mut padded, len) = ([0; 16], name.len().min(15));
    padded[..len].copy_from_slice(&name[..len]);
    padded
}

fn hexadecimal(word: &str) -> u64 {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0)
}

/// For each mapping of a file in the text of `/proc/PID/maps`: its addresses, its access such as `r-xp`, and the path.
pub(crate) fn file_mappings(maps: &[u8]) -> impl Iterator<Item = (Range<u64>, &str, &[u8])> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let mut fields = words(fields);
        let (start, end) = fields.next()?.split_once('-')?;
        Some((hexadecimal(start)..hexadecimal(end), fields.next()?, path))
    })
}

/// The path of the file that is mapped at `address`. Not for the recording path.
pub(super) fn mapped_file(address: u64) -> Option<Vec<u8>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    file_mappings(&maps).find(|(addresses, ..)| addresses.contains(&address)).map(|(.., path)| path.to_vec())
}

pub(crate) struct Resident(PolledFile<'static>);

impl Resident {
    pub(crate) fn new(has_own_table: bool) -> Self {
        Self(PolledFile::new(c"/proc/thread-self/statm", has_own_table))
    }

    pub(crate) fn bytes(&self) -> Option<u64> {
        let pages: u64 = self.0.with(|file| read(file, |text| words(text).nth(1)?.parse().ok())).ok()?;
        Some(pages * super::memory::page_size() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_behind_a_line_of_any_length() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = std::ffi::CString::new(file.path().to_str().unwrap()).unwrap();
        for groups in (1000..1030).chain([5000]) {
            fs::write(file.path(), format!("Groups:\t{}\nSeccomp:\t2\n", "7 ".repeat(groups))).unwrap();
            assert_eq!(number_in_file(&path, "Seccomp:"), Some(2), "{groups}");
        }
    }

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        let read = || TaskFile::open(crate::os::thread::tid(), "stat").unwrap().stat().unwrap();
        let stat = std::thread::Builder::new().name("a) S (b 1".into()).spawn(read).unwrap().join().unwrap();
        assert_eq!((stat.name, stat.is_runnable, stat.blocked_signals), (padded_name(b"a) S (b 1"), true, 0));
    }
}
