//! Recovers the registers that the kernel does not tell of a blocked thread: the link register, and `fp`.
//!
//! A system call is often made by a function that has not saved its return address, so the stack does not say who
//! called it. It does hold that caller's own return address, behind a call that names the caller. So each return
//! address near the top is tried: it fits if the function that it names calls ours, from a frame of just the size that
//! puts its return address there. Old frames leave return addresses behind, so it must be the only one that fits, and
//! agree with the next frame. A cut stack is better than a guessed one.

use std::ops::{Range, RangeInclusive};

use super::calls::{Callees, for_each_direct_call};
use super::memo::Memo;
use super::packing::Layout;
use super::prologue;
use crate::buffer::wire::Cut;
use crate::os::cpu::{Registers, without_signature};
use crate::os::mapped_vec::MappedVec;
use crate::stack::candidates::Candidates::{One, Zero};
use crate::stack::modules::Placed;
use crate::stack::rule::{Kind, Rule};
use crate::stack::step::{caller_at, look_up, step};
use crate::stack::{Memory, RemoteStack, UNKNOWN_FP};

/// How far up the stack the caller's return address is looked for.
const REACH: u64 = 4096;

/// An address, and its code, which tells apart the libraries that have been loaded there.
type Place = (u64, u64);

/// What has been read from machine code, kept between walks.
#[derive(Default)]
pub(in super::super) struct Findings {
    /// By return address.
    callees: Memo<Place, Option<Callees>>,
    /// By return address and leaf: where the callees call the leaf's function, as places in `all_sites`.
    sites: Memo<(Place, u64), Range<usize>>,
    all_sites: MappedVec<Site>,
    /// By an address in the function.
    fp_above_sp: Memo<Place, Option<RangeInclusive<u64>>>,
}

/// A call that may have led to the leaf.
#[derive(Clone)]
struct Site {
    function: u64,
    /// Just before its return address.
    place: Place,
    rule: Rule,
    /// How far above `sp` the function's own return address may lie.
    slots: RangeInclusive<u64>,
}

pub(in super::super) fn step_with_lost_registers(
    at: Registers,
    rule: Rule,
    findings: &mut Findings,
    memory: &mut RemoteStack,
) -> Result<Option<Registers>, Cut> {
    if findings.callees.is_full() || findings.sites.is_full() || findings.fp_above_sp.is_full() {
        *findings = Findings::default();
    }
    if rule.is(Kind::Fp) {
        let fp = findings.recover_fp(at, rule, memory).ok_or(Cut::NoFramePointer)?;
        step(Registers { fp, ..at }, rule, memory)
    } else if rule.is(Kind::Indirect) {
        // Any function that a coroutine starts in and that makes a call has saved `fp`, so this is not worth a search.
        Err(Cut::NoFramePointer)
    } else {
        findings.recover_caller(at, rule, memory).map(Some).ok_or(Cut::NoFramePointer)
    }
}

fn place(address: u64, memory: &mut impl Memory) -> Option<Place> {
    Some((address, Placed::at(address, memory)?.code(address)))
}

fn rule_at(address: u64, memory: &mut impl Memory) -> Rule {
    look_up(address, &mut None, memory).1
}

impl Findings {
    fn callees(&mut self, return_address: Place, memory: &mut impl Memory) -> Option<Callees> {
        self.callees.get_or_insert_with(return_address, || Callees::before(return_address.0, memory))
    }

    fn fp_above_sp(&mut self, place: Place, memory: &mut impl Memory) -> Option<RangeInclusive<u64>> {
        self.fp_above_sp.get_or_insert_with(place, || prologue::fp_above_sp(place.0, memory))
    }

    /// The callees of the frame that `at` returns to.
    fn callees_above(&mut self, at: Registers, rule: Rule, memory: &mut impl Memory) -> Option<Callees> {
        let caller = step(at, rule, memory).ok()??;
        self.callees(place(caller.pc.wrapping_add(1), memory)?, memory)
    }

    fn recover_fp(&mut self, at: Registers, rule: Rule, memory: &mut impl Memory) -> Option<u64> {
        let (mut sure, mut possible) = (Zero, Zero);
        for distance in self.fp_above_sp(place(at.pc, memory)?, memory)?.step_by(16).take(256) {
            let fp = at.sp.wrapping_add(distance);
            match self.callees_above(Registers { fp, ..at }, rule, memory) {
                Some(callees) if callees.includes(at.pc) => sure.push(fp),
                Some(callees) if callees.is_open => possible.push(fp),
                _ => {}
            }
        }
        match (sure, possible) {
            (One(fp), _) | (Zero, One(fp)) => Some(fp),
            _ => None,
        }
    }

    fn recover_caller(&mut self, leaf: Registers, rule: Rule, memory: &mut impl Memory) -> Option<Registers> {
        let sp = leaf.sp.wrapping_add(rule.offset());
        let mut found = None;
        for slot in (0..REACH).step_by(8) {
            let Some(word) = memory.word(sp.wrapping_add(slot)) else { break };
            let Some(return_address) = place(without_signature(word), memory) else { continue };
            let sites = self.sites(return_address, leaf.pc, memory)?;
            let mut fitting = self.all_sites[sites].iter().filter(|site| site.slots.contains(&slot)).cloned();
            let (first, last) = (fitting.next(), fitting.next_back());
            let Some(site) = first.filter(|site| place(site.place.0, memory) == Some(site.place)) else {
                continue;
            };

            let cfa = sp.wrapping_add(slot + site.rule.saved_ra());
            let fp = if site.rule.is(Kind::Fp) { cfa.wrapping_sub(site.rule.offset()) } else { UNKNOWN_FP };
            let at = Registers::new(site.place.0, sp, fp);
            let above = caller_at(cfa, at, site.rule.saved_ra(), site.rule.saved_fp(), memory)?;
            if !self.may_be_live(above, memory) {
                continue;
            }
            let caller = match last {
                None => at,
                // Which of its calls it is in is not known, so the frame is given as it was at the function's start.
                Some(last)
                    if last.function == site.function && rule_at(site.function, memory) == Layout::leaf(0).rule() =>
                {
                    Registers { pc: site.function, lr: return_address.0, ..above }
                }
                Some(_) => return None,
            };
            if found.replace(caller).is_some() {
                return None;
            }
        }
        found
    }

    /// False if the call that this frame returns to cannot have led to it.
    fn may_be_live(&mut self, at: Registers, memory: &mut impl Memory) -> bool {
        let rule = rule_at(at.pc, memory);
        let can_tell = rule.is(Kind::Sp) || (rule.is(Kind::Fp) && at.fp != UNKNOWN_FP);
        // A coroutine's first function need not have been entered by a call.
        let is_first = |caller: Registers, memory: &mut _| rule_at(caller.pc, memory).is(Kind::Indirect);
        !can_tell
            || step(at, rule, memory).ok().flatten().is_some_and(|caller| is_first(caller, memory))
            || self.callees_above(at, rule, memory).is_some_and(|callees| callees.is_open || callees.includes(at.pc))
    }

    /// `None` if memory has run out, as a site that is left out could make a wrong one seem the only one.
    fn sites(&mut self, return_address: Place, leaf: u64, memory: &mut impl Memory) -> Option<Range<usize>> {
        if let Some(sites) = self.sites.get(&(return_address, leaf)) {
            return Some(sites);
        }
        let (first, mut has_room) = (self.all_sites.len(), true);
        let mut leads_to_leaf = Memo::default();
        for function in self.callees(return_address, memory).iter().flat_map(Callees::known) {
            for_each_direct_call(function, memory, |after, target, memory| {
                if leads_to_leaf.get_or_insert_with(target, || Callees::of(target, memory).includes(leaf))
                    && let Some(site) = self.site(function.start, after - 1, memory)
                {
                    has_room &= self.all_sites.push(site);
                }
            });
        }
        if !has_room {
            return None;
        }
        let sites = first..self.all_sites.len();
        self.sites.insert((return_address, leaf), sites.clone());
        Some(sites)
    }

    fn site(&mut self, function: u64, address: u64, memory: &mut impl Memory) -> Option<Site> {
        let (place, rule) = (place(address, memory)?, rule_at(address, memory));
        let base = match rule.kind() {
            Kind::Sp => 0..=0,
            Kind::Fp => self.fp_above_sp(place, memory)?,
            _ => return None,
        };
        let above_base = rule.offset().checked_sub(rule.saved_ra()).filter(|_| rule.saved_ra() != 0)?;
        Some(Site { function, place, rule, slots: base.start() + above_base..=base.end() + above_base })
    }
}
