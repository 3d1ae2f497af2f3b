//! Compiles actions on system calls to classic BPF.
//!
//! Installing a filter makes the kernel run it once for every call number, so its depth is start-up
//! time. This one is a binary search, and a single filter holds every kind of answer.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

use crate::sys::seccomp::Instruction;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Offsets in `seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

/// The answer to a call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum FilterAction {
    Allow,
    Refuse(i32),
    /// The guard answers.
    Notify,
    /// The first if the test on an argument holds, else the second.
    If(Test, Box<[FilterAction; 2]>),
}

/// A test on the low 32 bits of an argument, which are all that the kernel reads of an `int`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Test {
    OneOf { argument: u32, mask: u32, values: Vec<u32> },
    AnyBit { argument: u32, bits: u32 },
}

impl FilterAction {
    /// The error for a call with these arguments, if it is refused.
    pub fn refusal(&self, arguments: &[u64; 6]) -> Option<i32> {
        let (test, actions) = match self {
            Self::Allow | Self::Notify => return None,
            Self::Refuse(errno) => return Some(*errno),
            Self::If(test, actions) => (test, actions),
        };
        let holds = match test {
            Test::OneOf { argument, mask, values } => values.contains(&(arguments[*argument as usize] as u32 & mask)),
            Test::AnyBit { argument, bits } => arguments[*argument as usize] as u32 & bits != 0,
        };
        actions[usize::from(!holds)].refusal(arguments)
    }

    /// Leaves the refusing to the guard.
    pub fn notify_of_refusals(&mut self) {
        match self {
            Self::Refuse(_) => *self = Self::Notify,
            Self::If(_, actions) => actions.iter_mut().for_each(Self::notify_of_refusals),
            Self::Allow | Self::Notify => {}
        }
    }
}

impl Test {
    pub fn one_of(argument: u32, values: impl IntoIterator<Item = i32>) -> Self {
        Self::masked(argument, u32::MAX, values)
    }

    pub fn masked(argument: u32, mask: u32, values: impl IntoIterator<Item = i32>) -> Self {
        Self::OneOf { argument, mask, values: values.into_iter().map(|value| value as u32).collect() }
    }

    pub fn any_bit(argument: u32, bits: i32) -> Self {
        Self::AnyBit { argument, bits: bits as u32 }
    }

    pub fn then(self, holds: FilterAction, otherwise: FilterAction) -> FilterAction {
        FilterAction::If(self, Box::new([holds, otherwise]))
    }
}

/// Calls up to `last` are allowed unless `actions` has them. Later ones, which include x32's,
/// do not exist. A call by another architecture's convention ends the process.
pub(crate) fn compile(actions: &BTreeMap<i64, FilterAction>, last: i64) -> Vec<Instruction> {
    let usual = &FilterAction::Allow;
    let mut starts = BTreeMap::from([(0, usual)]);
    starts.extend(actions.keys().map(|number| (number + 1, usual)));
    starts.extend(actions.iter().map(|(number, action)| (*number, action)));
    starts.insert(last + 1, &FilterAction::Refuse(libc::ENOSYS));
    let mut spans: Vec<(i64, &FilterAction)> = starts.into_iter().collect();
    spans.dedup_by_key(|(_, action)| *action);

    let kill = vec![statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS)];
    let native = [vec![load(NUMBER)], search(&spans)].concat();
    [vec![load(ARCH)], branch(BPF_JEQ, &[ARCHITECTURE], native, kill)].concat()
}

fn search(spans: &[(i64, &FilterAction)]) -> Vec<Instruction> {
    match spans.split_at(spans.len() / 2) {
        (below @ [_, ..], above @ [(first, _), ..]) => branch(BPF_JGE, &[*first as u32], search(above), search(below)),
        (_, only) => only.iter().flat_map(|(_, action)| answer(action)).collect(),
    }
}

fn answer(action: &FilterAction) -> Vec<Instruction> {
    let (test, [holds, otherwise]) = match action {
        FilterAction::Allow => return vec![statement(BPF_RET, libc::SECCOMP_RET_ALLOW)],
        FilterAction::Notify => return vec![statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF)],
        FilterAction::Refuse(errno) => return vec![statement(BPF_RET, libc::SECCOMP_RET_ERRNO | *errno as u32)],
        FilterAction::If(test, actions) => (test, actions.each_ref().map(answer)),
    };
    match test {
        Test::AnyBit { argument, bits } => {
            [vec![load(ARGUMENTS + 8 * argument)], branch(BPF_JSET, &[*bits], holds, otherwise)].concat()
        }
        Test::OneOf { argument, mask, values } => {
            let masking = (*mask != u32::MAX).then(|| statement(BPF_ALU | BPF_AND, *mask));
            [load(ARGUMENTS + 8 * argument)]
                .into_iter()
                .chain(masking)
                .chain(branch(BPF_JEQ, values, holds, otherwise))
                .collect()
        }
    }
}

/// Goes on with `holds` if the comparison holds for one of `values`. Both sides end in a return.
fn branch(comparison: u32, values: &[u32], holds: Vec<Instruction>, otherwise: Vec<Instruction>) -> Vec<Instruction> {
    // A conditional jump reaches 255 instructions. Beyond that it lands on an unconditional one.
    let far = values.len() + otherwise.len() > usize::from(u8::MAX);
    let mut code = Vec::with_capacity(values.len() + 1 + otherwise.len() + holds.len());
    for (value, left) in values.iter().zip((0..values.len()).rev()) {
        let (jt, jf) = if far { (left, usize::from(left == 0)) } else { (left + otherwise.len(), 0) };
        code.push(Instruction { jt: jt as u8, jf: jf as u8, ..statement(BPF_JMP | comparison, *value) });
    }
    code.extend(far.then(|| statement(BPF_JMP | BPF_JA, otherwise.len() as u32)));
    code.extend(otherwise.into_iter().chain(holds));
    code
}

fn load(offset: u32) -> Instruction {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn statement(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a filter as the kernel would, on a call with one argument.
    fn run(filter: &[Instruction], arch: u32, number: u32, argument: u32) -> u32 {
        let (mut at, mut register) = (0, 0);
        loop {
            let Instruction { code, jt, jf, k } = filter[at];
            let jump = |holds: bool| usize::from(if holds { jt } else { jf });
            at += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => register = [number, arch, 0, 0, argument][k as usize / 4],
                code if code == BPF_ALU | BPF_AND => register &= k,
                code if code == BPF_JMP | BPF_JA => at += k as usize,
                code if code == BPF_JMP | BPF_JEQ => at += jump(register == k),
                code if code == BPF_JMP | BPF_JGE => at += jump(register >= k),
                _ => at += jump(register & k != 0),
            }
        }
    }

    #[test]
    fn every_call_gets_its_action_however_long_the_filter() {
        for step in [1, 2, 3, 7, 100] {
            let action =
                |n: i64| Test::masked(0, 0xf, [1, 2]).then(FilterAction::Refuse(n as i32 + 1), FilterAction::Allow);
            let actions = (0..=400).step_by(step).map(|n| (n, action(n))).collect();
            let filter = compile(&actions, 400);
            for (number, argument) in (0..=400).flat_map(|number| [0, 1, 0x12, 3].map(|argument| (number, argument))) {
                let refused = (number as usize).is_multiple_of(step) && [1, 0x12].contains(&argument);
                let expected = if refused { libc::SECCOMP_RET_ERRNO | (number + 1) } else { libc::SECCOMP_RET_ALLOW };
                assert_eq!(run(&filter, ARCHITECTURE, number, argument), expected);
            }
            for number in [401, 0x4000_0029, u32::MAX] {
                assert_eq!(run(&filter, ARCHITECTURE, number, 0), libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
            }
            assert_eq!(run(&filter, 0x4000_0003, 1, 0), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}
