//! All that reaches the terminal. Names in a profile are anyone's text, so control characters are escaped here.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::formats::text::{acts_on_terminal, escape};
use crate::profile::timeline::names::shorten;

/// For output that goes to no terminal.
const USUAL_WIDTH: usize = 120;
/// A name keeps this much, however narrow the terminal.
const LEAST_ROOM: usize = 24;

/// Writes one line to standard error.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&line.to_string()));
}

/// Writes an error and its causes.
pub fn complain(error: &anyhow::Error) {
    note(format_args!("error: {error:#}"));
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_pipe_closed(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// How a result is printed.
#[derive(clap::Args)]
pub struct Style {
    /// Shorten no name to fit the terminal, and leave out no frame of the standard library
    #[arg(long)]
    full: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Style {
    pub fn is_full(&self) -> bool {
        self.full || self.json
    }
}

/// `$COLUMNS`, or the width of the terminal on standard output.
fn width() -> usize {
    let wished = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let actual = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
    wished.filter(|&width| width != 0).or_else(actual).unwrap_or(USUAL_WIDTH)
}

/// Cuts the rows of a table to `limit`, and returns how many that has left out.
pub fn cut_to<T>(rows: &mut Vec<T>, limit: usize) -> usize {
    let omitted = rows.len().saturating_sub(limit);
    rows.truncate(limit);
    omitted
}

/// A result that prints as text or, with `--json`, as its fields.
pub trait Show: Serialize {
    fn show(&self, page: &mut Page);

    fn print(&self, style: &Style) -> Result<()> {
        let mut page = Page { text: String::new(), width: (!style.full).then(width) };
        if style.json {
            for c in serde_json::to_string_pretty(self)?.chars().chain(['\n']) {
                // JSON itself only escapes the characters below the space.
                if c != '\n' && acts_on_terminal(c) {
                    write!(page.text, "\\u{:04x}", c as u32)?
                } else {
                    page.text.push(c)
                }
            }
        } else {
            self.show(&mut page);
        }
        page.print()
    }
}

/// Text for standard output.
#[derive(Default)]
pub struct Page {
    text: String,
    /// What function names are shortened to fit.
    width: Option<usize>,
}

impl Page {
    pub fn line(&mut self, line: impl Display) {
        self.text.extend([escape(&line.to_string()).trim_end(), "\n"]);
    }

    pub fn heading(&mut self, heading: impl Display) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(heading);
    }

    /// Whether nothing is to be shortened.
    pub fn is_full(&self) -> bool {
        self.width.is_none()
    }

    /// A line with a function's name, which is shortened if the line would not fit.
    pub fn line_with_name(&mut self, before: &str, name: &str, after: &str) {
        let taken = before.chars().count() + after.chars().count();
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(taken).max(LEAST_ROOM));
        self.line(format_args!("{before}{}{after}", shorten(&escape(name), room)));
    }

    /// Right-aligned columns, except for the last, which is free to be long.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        aligned(header, rows).for_each(|(start, last)| self.line(start + &last));
    }

    /// A table whose last column has a function's name, perhaps after the indent and dash of a tree.
    pub fn function_table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        for (start, last) in aligned(header, rows) {
            let (indent, name) = last.split_at(last.len() - last.trim_start_matches([' ', '-']).len());
            self.line_with_name(&(start + indent), name, "");
        }
    }

    /// Says how many rows `--limit` has left out.
    pub fn omitted(&mut self, count: usize) {
        if count > 0 {
            self.line(format_args!("  and {count} more; raise --limit to see them"));
        }
    }

    pub fn print(&self) -> Result<()> {
        unless_pipe_closed(io::stdout().write_all(self.text.as_bytes()))
    }
}

/// Each row of a table as all that comes before its last cell, and that cell.
fn aligned<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> impl Iterator<Item = (String, String)> {
    let rows = Vec::from_iter([header.map(str::to_owned)].into_iter().chain(rows));
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width).min(40);
        }
    }
    rows.into_iter().map(move |mut row| {
        let start = row[..N - 1].iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}"));
        (start.collect::<String>() + "  ", std::mem::take(&mut row[N - 1]))
    })
}

/// Milliseconds, to three digits in a fitting unit.
pub fn duration(ms: f64) -> String {
    let units = [(1e3, "s"), (1.0, "ms"), (1e-3, "µs"), (1e-6, "ns")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| ms.abs() >= scale * 0.9995) else {
        return "0".into();
    };
    format!("{} {unit}", three_digits(ms / scale))
}

pub fn bytes(count: f64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")].map(|(bits, unit)| (2_f64.powi(bits), unit));
    match units.into_iter().find(|(scale, _)| count.abs() >= *scale) {
        Some((scale, unit)) => format!("{} {unit}", three_digits(count / scale)),
        None => format!("{} B", number(count)),
    }
}

/// A whole number in full, and any other to three digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 | 1e15.. => format!("{value:.2e}"),
        _ if value.fract() == 0.0 => value.to_string(),
        ..1.0 => format!("{value:.3}"),
        _ => three_digits(value),
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    format!("{value:.decimals$}")
}

pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}

/// Runs `work`. If it is slow and standard error is a terminal, a line there says `what` is going on.
pub fn with_progress<T>(what: impl Display, work: impl FnOnce() -> T) -> T {
    let _line = io::stderr().is_terminal().then(|| ProgressLine::start(escape(&what.to_string())));
    work()
}

struct ProgressLine(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl ProgressLine {
    fn start(what: String) -> Self {
        let (done, wait) = mpsc::channel();
        let started = Instant::now();
        let draw = move || {
            let mut clear = "";
            while wait.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout) {
                // A line that wraps could not be cleared.
                let _ = write!(io::stderr(), "\r{what:.64}... {:.1} s", started.elapsed().as_secs_f64());
                clear = "\r\x1b[K";
            }
            let _ = write!(io::stderr(), "{clear}");
        };
        ProgressLine(thread::Builder::new().spawn(draw).ok().map(|thread| (done, thread)))
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.0.take() {
            drop(done);
            let _ = thread.join();
        }
    }
}
