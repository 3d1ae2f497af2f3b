//! Sizes, shares of CPU, counts and durations, as they are written in flags and files.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::shapes;

/// A number of bytes: `8GiB`, `500MB`, `2G`, `1048576`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

/// A share of one processor: `600%` is six.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Percent(pub u32);

/// A number of processes and threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Count(pub u32);

/// A length of time: `10m`, `1h 30m`, `500ms`, or a bare number of seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

const PREFIXES: [&str; 4] = ["K", "M", "G", "T"];
const MAX_BYTES: f64 = (1u64 << 60) as f64;
/// The kernel's largest `pids.max`, less room for the jail's init and its threads.
const MAX_TASKS: u32 = (1 << 22) - 16;
const MAX_LEN: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let unit = unit.trim().to_ascii_uppercase();
        let scaled = PREFIXES.iter().zip(1..).find_map(|(prefix, power)| match unit.strip_prefix(prefix)? {
            "" | "IB" => Some(1024f64.powi(power)),
            "B" => Some(1000f64.powi(power)),
            _ => None,
        });
        let factor = if matches!(&*unit, "" | "B") { Some(1.0) } else { scaled };
        match number.parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor) {
            Some(bytes) if (1.0..=MAX_BYTES).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(format!("`{text}` is not a size above zero; write it like 512MiB, 2GB or 8G")),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (prefix, power) in PREFIXES.iter().zip(1..5).rev() {
            for (base, suffix) in [(1024u64, "iB"), (1000, "B")] {
                if self.0 > 0 && self.0.is_multiple_of(base.pow(power)) {
                    return write!(f, "{}{prefix}{suffix}", self.0 / base.pow(power));
                }
            }
        }
        write!(f, "{}B", self.0)
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%').unwrap_or(text).trim().parse() {
            Ok(percent @ 1..=1_000_000) => Ok(Self(percent)),
            _ => Err(format!("`{text}` is not a whole percentage above zero; 200% is two processors")),
        }
    }
}

impl Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ 1..=MAX_TASKS) => Ok(Self(count)),
            _ => Err(format!("`{text}` is not a number of tasks; write a whole number from 1 to {MAX_TASKS}")),
        }
    }
}

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        span.filter(|span| !span.is_zero() && *span <= MAX_LEN).map(Self).ok_or_else(|| {
            format!("`{text}` is not a duration above zero and within ten years; write it like 30s, 10m or 2h")
        })
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

/// In a file, each unit is its text or a bare number.
macro_rules! in_files {
    ($($unit:ident: $example:literal,)*) => {$(
        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                shapes::text_or_number(deserializer, concat!("a value such as ", $example))
            }
        }

        impl JsonSchema for $unit {
            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "examples": [$example] })
            }
        }
    )*};
}

in_files! { Size: "8GiB", Percent: "600%", Count: "512", Span: "10m", }

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_systemd_reads_them() {
        for (text, bytes) in
            [("5", 5), ("2K", 2048), ("3MB", 3_000_000), ("1MiB", 1 << 20), ("1.5G", 3 << 29), ("2 gib", 2 << 30)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
            assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        }
        for text in ["", "0", "-1", "lots", "1XB", "1,5G", "1e9", "99999999999T", "G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_is_seconds() {
        assert_eq!("1.5".parse(), Ok(Span(Duration::from_millis(1500))));
        assert_eq!("1h 30m".parse(), Ok(Span(Duration::from_secs(5400))));
        for text in ["0", "-1", "inf", "nan", "soon", "1000years"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
