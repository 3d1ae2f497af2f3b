//! How long to pause between two samples.

use std::time::Duration;

/// The intervals assume that no jail takes more bytes a second than this.
const MAX_RATE: f64 = (4u64 << 30) as f64;
pub(super) const MIN_INTERVAL: Duration = Duration::from_millis(8);
pub(super) const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// How long a jail needs, at least, to take so many bytes.
pub(super) fn time_to_take(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / MAX_RATE).clamp(MIN_INTERVAL, MAX_INTERVAL)
}
