//! Turns stacks into *paths*: the calls that a reader is shown, outermost first.
//!
//! A whole path has every frame. A folded one speaks of the program's own code. It has all of the program's functions and
//! spans, and of each run of library frames only this:
//!
//! | Of the run | The path has |
//! |---|---|
//! | library code that was inlined | nothing, as its time is that of the function that holds it |
//! | the dependencies that it passes through | one call, named after the first |
//! | a dependency in which the stack ends | that dependency's innermost function |
//! | the standard libraries | only the outermost function, and only where the stack ends in them |

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::profile::timeline::origin::Origin;
use crate::profile::timeline::{Frame, FrameKind, NO_STACK, StackId, Stacks, Weights};

/// These wrap the program's futures, so nearly every path would pass through them.
const WRAPPERS: [&str; 2] = ["profiler", "tracing"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub kind: CallKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CallKind {
    /// Only these have self time. That of the other kinds goes to the function above them.
    Function,
    /// A call into a standard library.
    Standard,
    /// A run of frames of dependencies. The name is that of the first dependency.
    Via,
    /// A span, a state or another frame that is no code.
    Label,
}

impl<'a> Call<'a> {
    pub fn is_one_of(self, names: &BTreeSet<&str>) -> bool {
        self.kind != CallKind::Via && names.contains(self.name)
    }

    pub fn title(self) -> Cow<'a, str> {
        if self.kind == CallKind::Via { format!("[via {}]", self.name).into() } else { self.name.into() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Whole,
    Folded,
}

/// The origin of each frame. It is worked out when it is first asked for, as that takes a look at the whole name.
pub(crate) struct Origins<'a> {
    pub stacks: &'a Stacks,
    by_frame: Vec<OnceCell<Origin<'a>>>,
}

impl<'a> Origins<'a> {
    pub fn new(stacks: &'a Stacks) -> Self {
        Self { stacks, by_frame: vec![OnceCell::new(); stacks.frames().len()] }
    }

    /// The frames of `stack`, leaf first.
    pub fn walk(&self, stack: StackId) -> impl Iterator<Item = (Frame<&'a str>, Origin<'a>)> {
        let stacks = self.stacks;
        stacks.ancestry(stack).map(move |stack| {
            let (id, frame) = (stacks.leaf_id(stack), stacks.leaf(stack));
            (frame, *self.by_frame[id as usize].get_or_init(|| Origin::of(stacks, &frame)))
        })
    }
}

pub(crate) struct Paths<'o, 'a> {
    pub origins: &'o Origins<'a>,
    pub detail: Detail,
    /// These functions are never folded, whoever has written them.
    pub kept: BTreeSet<&'a str>,
}

impl<'o, 'a> Paths<'o, 'a> {
    pub fn new(origins: &'o Origins<'a>, detail: Detail) -> Self {
        Self { origins, detail, kept: BTreeSet::new() }
    }

    /// The path of each stack that has a weight, with that weight.
    pub fn weighed(&self, weights: &Weights) -> impl Iterator<Item = (Vec<Call<'a>>, f64)> {
        weights.amounts().filter(|&(_, amount)| amount != 0.0).map(|(stack, amount)| (self.of(stack), amount))
    }

    fn of(&self, stack: Option<StackId>) -> Vec<Call<'a>> {
        let Some(stack) = stack else { return vec![Call { name: NO_STACK, kind: CallKind::Label }] };
        if self.detail == Detail::Whole {
            let kind = |frame: &Frame<_>| if frame.kind.is_code() { CallKind::Function } else { CallKind::Label };
            let calls = self.origins.stacks.walk(stack).map(|frame| Call { name: frame.function, kind: kind(&frame) });
            return Vec::from_iter(calls).into_iter().rev().collect();
        }
        let (mut path, mut run) = (Vec::new(), LibraryRun::default());
        for (frame, origin) in Vec::from_iter(self.origins.walk(stack)).into_iter().rev() {
            let name = frame.function;
            match origin {
                Origin::NoCode => {
                    let run = std::mem::take(&mut run);
                    if matches!(frame.kind, FrameKind::State(_)) {
                        run.end(&mut path)
                    } else {
                        run.pass(&mut path)
                    }
                    path.push(Call { name, kind: CallKind::Label });
                }
                Origin::Dependency(library) if !self.kept.contains(name) => run.add_dependency(&frame, library),
                Origin::Standard if !self.kept.contains(name) => run.add_standard(&frame),
                _ => {
                    let run = std::mem::take(&mut run);
                    // Who asks about a library's function wants to know what has called it, even if that is one too.
                    if origin == Origin::Own {
                        run.pass(&mut path)
                    } else {
                        run.name_dependency(&mut path)
                    }
                    path.push(Call { name, kind: CallKind::Function });
                }
            }
        }
        run.end(&mut path);
        // A function that calls itself takes one line.
        path.dedup();
        path
    }
}

/// The library frames since the last of the program's own.
#[derive(Default)]
struct LibraryRun<'a> {
    /// The first dependency, how many functions of dependencies have followed, and the last of those.
    via: Option<&'a str>,
    dependency_frames: usize,
    dependency_function: Option<&'a str>,
    /// Of the standard frames after that function: the first, and the last that was not inlined.
    standard_call: Option<&'a str>,
    standard_function: Option<&'a str>,
}

impl<'a> LibraryRun<'a> {
    fn add_dependency(&mut self, frame: &Frame<&'a str>, library: &'a str) {
        // A dependency that was inlined into a generic function of the standard library still gets its time.
        if frame.inline_depth == 0 || self.standard_function.is_some() {
            self.via = self.via.or(Some(library).filter(|library| !WRAPPERS.contains(library)));
            self.dependency_frames += 1;
            self.dependency_function = Some(frame.function);
        }
        (self.standard_call, self.standard_function) = (None, None);
    }

    fn add_standard(&mut self, frame: &Frame<&'a str>) {
        self.standard_call.get_or_insert(frame.function);
        if frame.inline_depth == 0 {
            self.standard_function = Some(frame.function);
        }
    }

    /// The stack goes on to more of the program's code.
    fn pass(&self, path: &mut Vec<Call<'a>>) {
        path.extend(self.via.map(|name| Call { name, kind: CallKind::Via }));
    }

    fn name_dependency(&self, path: &mut Vec<Call<'a>>) {
        if self.dependency_frames > 1 {
            self.pass(path);
        }
        path.extend(self.dependency_function.map(|name| Call { name, kind: CallKind::Function }));
    }

    /// The stack ends in this run.
    fn end(&self, path: &mut Vec<Call<'a>>) {
        self.name_dependency(path);
        let Some((call, innermost)) = self.standard_call.zip(self.standard_function) else { return };
        if path.iter().any(|call| call.kind == CallKind::Function) {
            path.push(Call { name: call, kind: CallKind::Standard });
        } else {
            // No other function could be charged with its time.
            path.push(Call { name: innermost, kind: CallKind::Function });
        }
    }
}
