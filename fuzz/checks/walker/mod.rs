//! A sound stack gives its frames. Any other gives some frames or a cut, and never a crash; and what a walker
//! remembers of earlier stacks makes no difference.

mod functions;
mod stack;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::LazyLock;

use profiler::__fuzzing::walker::{Walk, Walker};

use super::input::{Input, noise};
use functions::CALLABLE;

pub use functions::Function;
pub use stack::Stack;

const WORDS: usize = 1024;

/// As docs/recording-format.md numbers them.
const TOO_DEEP: u8 = 1;
const NO_UNWIND_INFO: u8 = 2;
const NO_FRAME_POINTER: u8 = 6;

/// The code of this program and its libraries, for the unwind rules that compilers really write.
static CODE: LazyLock<Vec<Range<u64>>> = LazyLock::new(|| {
    let range = |line: &str| {
        let (start, end) = line.split_once(" r-xp")?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter_map(range).collect()
});

pub fn seeds() -> Vec<Vec<u8>> {
    noise(100, 400)
}

/// Returns whether a walk reached the root, with frames that the one before it had too.
pub fn check(input: &[u8]) -> bool {
    thread_local! {
        // The first remembers, and the second is made to forget.
        static WALKERS: RefCell<[Walker; 2]> = RefCell::default();
    }
    let input = &mut Input(input);
    let (own, other) = ([const { Cell::new(0) }; WORDS], vec![Cell::new(0); WORDS]);
    let mut stack = Stack::new([&own, &other], input.one_in(8).into());
    let (mut last, mut is_deep) = (None, false);
    WALKERS.with_borrow_mut(|walkers| {
        walkers[0].forget();
        while !input.is_empty() {
            match input.below(16) {
                0..6 => stack.call(input.pick(&CALLABLE), input.pick(&[0, 0, 0, 16, 32, 96])),
                6 | 7 => stack.unwind(1 + input.below(6)),
                8 => stack.move_to(input.one_in(2)),
                9 => stack.scribble(near(&stack, input), word(&stack, input)),
                10 => walk_blocked(&mut walkers[1], &stack, input),
                _ => is_deep |= walk(walkers, &stack, &mut last, input),
            }
        }
    });
    is_deep
}

/// The address of a word around the leaf, mostly above it.
fn near(stack: &Stack, input: &mut Input) -> u64 {
    stack.leaf().sp + 8 * input.below(64) as u64 - 64
}

fn word(stack: &Stack, input: &mut Input) -> u64 {
    match input.below(8) {
        0 | 1 => input.pick(&CALLABLE).call(input.one_in(2)) + 1,
        2 => Function::Root.call(false) + 1,
        3 | 4 => near(stack, input) + u64::from(input.one_in(16)),
        5 => {
            let code = &CODE[input.below(CODE.len())];
            code.start + input.number(3) % (code.end - code.start)
        }
        // Around the ends of the address space and of its halves.
        6 => input.pick(&[0u64, 1 << 13, 1 << 47, 1 << 48, 1 << 63]).wrapping_add(input.number(1)).wrapping_sub(128),
        // Not an address in use, as what lies there changes from one walk to the next.
        _ => input.number(8) | 1 << 56,
    }
}

/// What a walk of a sound stack gives.
pub fn expected(stack: &Stack, limit: usize) -> Walk {
    let unknown = stack.frames.iter().rposition(|frame| frame.function == Function::Unknown);
    let first = unknown.unwrap_or(0).max(stack.frames.len().saturating_sub(limit));
    let cut = if Some(first) == unknown { Some(NO_UNWIND_INFO) } else { (first != 0).then_some(TOO_DEEP) };
    Walk { frames: stack.frames[first..].iter().map(|frame| (frame.pc, frame.sp)).collect(), cut }
}

/// Whether a walk has stopped at a function that has only a frame pointer, as it may if stale words make it doubt.
fn is_cut_in_doubt(walk: &Walk, expected: &Walk) -> bool {
    let is_untabled = |&(code, _): &(u64, u64)| [false, true].map(|it| Function::Untabled.call(it)).contains(&code);
    walk.cut == Some(NO_UNWIND_INFO)
        && walk.frames.first().is_some_and(is_untabled)
        && expected.frames.ends_with(&walk.frames)
}

/// The leaf's registers or, now and then, others; and a limit.
fn start(stack: &Stack, input: &mut Input) -> ([u64; 3], bool, usize) {
    let (leaf, is_leaf) = (stack.leaf(), !input.one_in(4));
    let mut registers = [leaf.pc, leaf.sp, leaf.fp];
    if !is_leaf {
        registers = registers.map(|register| if input.one_in(2) { word(stack, input) } else { register });
    }
    (registers, is_leaf && stack.is_sound(), if input.one_in(4) { 1 + input.below(16) } else { 256 })
}

fn walk(walkers: &mut [Walker; 2], stack: &Stack, last: &mut Option<Walk>, input: &mut Input) -> bool {
    let (registers, is_sound, limit) = start(stack, input);
    walkers[1].forget();
    // SAFETY: no other thread runs.
    let [(walk, same), (afresh, _)] = walkers.each_mut().map(|walker| unsafe { walker.walk(registers, limit) });
    assert!(walk.frames.len() <= limit && (walk.cut.is_some() || !walk.frames.is_empty()), "{walk:x?}");
    if is_sound {
        let expected = expected(stack, limit);
        assert!(walk == expected || is_cut_in_doubt(&walk, &expected), "{walk:x?} instead of {expected:x?}");
        let depths = walk.frames.iter().map(|&(_, sp)| walkers[0].depth_of(sp));
        assert!(depths.eq(1..=walk.frames.len()), "a span would not be in its own frame: {walk:x?}");
    }
    // Beyond the areas lie our own frames, which change.
    if walk.frames.iter().chain(&afresh.frames).all(|&(_, sp)| stack.holds(sp)) {
        assert_eq!(walk, afresh, "the last walk has misled this one");
    }
    assert!(walkers[0].depth_of(near(stack, input)) <= walk.frames.len());
    let codes = |walk: &Walk| Vec::from_iter(walk.frames[..same].iter().map(|&(code, _)| code));
    assert!(last.as_ref().is_none_or(|last| codes(last) == codes(&walk)), "{same} frames are not the same");
    let is_deep = last.is_some() && walk.cut.is_none() && same > 2;
    *last = Some(walk);
    is_deep
}

fn walk_blocked(walker: &mut Walker, stack: &Stack, input: &mut Input) {
    let ([pc, sp, _], is_sound, limit) = start(stack, input);
    let walk = walker.walk_blocked(pc, sp, limit);
    assert!(walk.frames.len() <= limit && (walk.cut.is_some() || !walk.frames.is_empty()), "{walk:x?}");
    // A frame pointer is found from the prologue, which says nothing of `alloca`, and only where the ABI puts it.
    let is_told = |frame: &stack::Frame| !frame.has_grown && frame.fp.is_multiple_of(16);
    let uses_fp = |frame: &&stack::Frame| matches!(frame.function, Function::UsesFp | Function::Untabled);
    if is_sound && stack.frames.iter().filter(uses_fp).all(is_told) {
        let expected = expected(stack, limit);
        let is_cut_short = walk.cut == Some(NO_FRAME_POINTER) && expected.frames.ends_with(&walk.frames);
        assert!(
            walk == expected || is_cut_short || is_cut_in_doubt(&walk, &expected),
            "{walk:x?} instead of {expected:x?}"
        );
    }
}
