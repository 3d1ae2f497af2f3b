//! Merges the limits: defaults, then profiles and flags, under the sites' ceilings.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::format::{Count, Key, Limits, Percent, Size, Span};
use super::sources::Sources;
use crate::error::{Error, Result};
use crate::rules::{Layer, Origin};

const MIN_MEMORY: Size = Size(1 << 20);

/// One merged limit.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limit<T> {
    pub value: T,
    /// Someone asked for it, so it is enforced or the start fails. A default may fall back.
    pub required: bool,
}

/// The limits of a jail.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MergedLimits {
    pub memory: Limit<Size>,
    pub cpu: Limit<Percent>,
    pub tasks: Limit<Count>,
    pub disk: Option<Size>,
    pub timeout: Option<Span>,
}

pub(super) fn merge(sources: &Sources, flags: &Limits) -> Result<MergedLimits> {
    let unset = || Error::new("the profile `command` lacks a limit");
    let mut memory =
        merge_one(sources, flags, "limits.memory", "--memory", |limits| limits.memory)?.ok_or_else(unset)?;
    if memory.value < MIN_MEMORY {
        return Err(too_little_memory(memory.value));
    }
    if !memory.required {
        memory.value = memory.value.min(half_the_memory());
    }
    Ok(MergedLimits {
        memory,
        cpu: merge_one(sources, flags, "limits.cpu", "--cpu", |limits| limits.cpu)?.ok_or_else(unset)?,
        tasks: merge_one(sources, flags, "limits.tasks", "--tasks", |limits| limits.tasks)?.ok_or_else(unset)?,
        disk: merge_one(sources, flags, "limits.disk", "--disk", |limits| limits.disk)?.map(|limit| limit.value),
        timeout: merge_one(sources, flags, "limits.timeout", "--timeout", |limits| limits.timeout)?
            .map(|limit| limit.value),
    })
}

pub(crate) fn too_little_memory(limit: Size) -> Error {
    Error::new(format_args!("the memory limit of {limit} is too small to start a command"))
        .with_fix("raise --memory; a bare number is bytes, so write 512MiB for 512")
}

fn merge_one<T: Ord + Copy + Display>(
    sources: &Sources,
    flags: &Limits,
    key: &'static str,
    flag: &'static str,
    field: fn(&Limits) -> Option<T>,
) -> Result<Option<Limit<T>>> {
    let written = sources.profiles.iter().filter_map(|(document, profile)| {
        Some((field(&profile.limits)?, Key::new(document, key).origin(Layer::Profile)))
    });
    // A built-in profile's limit is a default: it never replaces one that the user wrote.
    let last = written
        .chain(field(flags).map(|value| (value, Origin::flag(flag))))
        .max_by_key(|(_, origin)| origin.is_user_supplied());
    let ceilings = sources.sites.iter().filter_map(|(document, site)| Some((field(&site.limits)?, document)));
    Ok(match (last, ceilings.min_by_key(|(value, _)| *value)) {
        (Some((value, origin)), Some((ceiling, site))) if origin.is_user_supplied() && value > ceiling => {
            let cause = format!("{value} is above the ceiling of {ceiling} in {}", site.name);
            return Err(origin.annotate(Error::new(cause).with_fix(format_args!("ask for at most {ceiling}"))));
        }
        (Some((value, origin)), ceiling) if ceiling.is_none_or(|(ceiling, _)| value <= ceiling) => {
            Some(Limit { value, required: origin.is_user_supplied() })
        }
        (_, ceiling) => ceiling.map(|(value, _)| Limit { value, required: true }),
    })
}

/// In whole MiB.
fn half_the_memory() -> Size {
    let machine = rustix::system::sysinfo();
    Size((machine.totalram * u64::from(machine.mem_unit) / 2) >> 20 << 20)
}
