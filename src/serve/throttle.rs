//! Limits how many calls run at once, and how often they come.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::config::{EndpointSettings, Rate};
use super::failure::{ApiResult, Code, Failure};
use crate::util::sync::lock;

pub(super) struct Throttle {
    max: u32,
    slots: Arc<Semaphore>,
    bucket: Option<Mutex<Bucket>>,
}

impl Throttle {
    pub fn new(settings: &EndpointSettings) -> Self {
        Self {
            max: settings.max_concurrent,
            slots: Arc::new(Semaphore::new(settings.max_concurrent as usize)),
            bucket: settings.rate.map(|rate| Mutex::new(Bucket::new(rate, Instant::now()))),
        }
    }

    /// The call counts as running until the permit is dropped.
    pub fn enter(&self) -> ApiResult<OwnedSemaphorePermit> {
        let full = |_| Code::TooManyCalls.because(format_args!("at most {} of these calls can run at once", self.max));
        let permit = self.slots.clone().try_acquire_owned().map_err(full)?;
        if let Some(bucket) = &self.bucket {
            lock(bucket).take(Instant::now())?;
        }
        Ok(permit)
    }
}

/// Holds one period's calls, and refills evenly.
struct Bucket {
    rate: Rate,
    left: f64,
    at: Instant,
}

impl Bucket {
    fn new(rate: Rate, now: Instant) -> Self {
        Self { rate, left: rate.calls.into(), at: now }
    }

    fn take(&mut self, now: Instant) -> ApiResult<()> {
        let (calls, period) = (f64::from(self.rate.calls), self.rate.period);
        let each = period.as_secs_f64() / calls;
        self.left = calls.min(self.left + (now - self.at).as_secs_f64() / each);
        self.at = now;
        if self.left < 1.0 {
            let period = humantime::format_duration(period);
            let failure = Code::RateLimited.because(format_args!("the limit is {calls} of these calls in {period}"));
            return Err(Failure { retry_after: Some((1.0 - self.left) * each), ..failure });
        }
        self.left -= 1.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_refills_evenly_and_saves_up_one_period() {
        let start = Instant::now();
        let mut bucket = Bucket::new("2/10s".parse().unwrap(), start);
        let mut wait = |seconds| bucket.take(start + Duration::from_secs(seconds)).err().map(|why| why.retry_after);
        assert_eq!([wait(0), wait(0), wait(0)], [None, None, Some(Some(5.0))]);
        assert_eq!([wait(5), wait(5)], [None, Some(Some(5.0))]);
        assert_eq!([wait(500), wait(500), wait(500)], [None, None, Some(Some(5.0))]);
    }
}
