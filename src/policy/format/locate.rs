//! Finds a value's line in any format, by failing there: a parser puts its position on the error.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Walks down `keys`, then to item `index`, and fails on the value there.
pub(super) struct FailAt<'a> {
    pub keys: &'a [&'a str],
    pub index: Option<usize>,
}

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Any scalar fails already, as a type that the visitor does not expect.
impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("nothing")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (wanted, keys) = self.keys.split_first().ok_or_else(|| A::Error::custom("here"))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *wanted {
                return map.next_value_seed(Self { keys, ..self });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for _ in 0..self.index.ok_or_else(|| A::Error::custom("here"))? {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Self { keys: &[], index: None }).map(drop)
    }
}
