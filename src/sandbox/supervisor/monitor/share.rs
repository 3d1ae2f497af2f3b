//! The jail's share of a growth in used space.
//!
//! No counter says that, so over each stretch of time it is the lesser of two figures that each count
//! too much: the growth, which includes the work of others, and what the jail's processes wrote,
//! which includes overwriting.

/// Space is taken a moment before the write is counted, at most this much at once.
const MAX_IN_FLIGHT: i64 = 4 << 20;

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Share {
    /// As of the start of this stretch.
    added: i64,
    /// The jail's count of written bytes that `added` accounts for.
    written: i64,
    /// Growth in the last stretch whose write may not have been counted yet.
    in_flight: i64,
}

impl Share {
    /// The share now, after this `growth` in the stretch and with the jail's count at `written`.
    pub fn with(&self, growth: i64, written: i64) -> u64 {
        self.added.saturating_add(self.own_part(growth, written)).max(0) as u64
    }

    /// Ends the stretch. The jail's count was `before` and `after` the growth was measured. What it
    /// wrote in between may show only in the next measurement.
    pub fn settle(&mut self, growth: i64, before: i64, after: i64) {
        let own = self.own_part(growth, after);
        *self = Self {
            added: self.with(growth, after) as i64,
            written: (self.written + own).max(before).min(after),
            in_flight: (growth + self.in_flight - own).min(own).clamp(0, MAX_IN_FLIGHT),
        };
    }

    fn own_part(&self, growth: i64, written: i64) -> i64 {
        growth.saturating_add(self.in_flight).min(written - self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share after stretches of a growth and the jail's count at their end.
    fn share(stretches: &[(i64, i64)]) -> u64 {
        let mut share = Share::default();
        for (growth, written) in stretches {
            share.settle(*growth, *written, *written);
        }
        share.added as u64
    }

    #[test]
    fn it_follows_what_the_jail_adds_and_removes() {
        assert_eq!(share(&[(10, 10), (5, 15)]), 15);
        assert_eq!(share(&[(10, 10), (-10, 10), (3, 13)]), 3);
    }

    #[test]
    fn overwriting_does_not_make_the_growth_of_another_time_the_jails() {
        assert_eq!(share(&[(0, 50), (70, 50)]), 0);
        assert_eq!(share(&[(70, 0), (0, 50)]), 0);
    }

    #[test]
    fn a_write_that_crosses_a_measurement_is_not_lost() {
        assert_eq!(share(&[(10, 8), (0, 10)]), 10);
        let mut share = Share::default();
        share.settle(8, 7, 10);
        assert_eq!(share.with(2, 10), 10);
    }
}
