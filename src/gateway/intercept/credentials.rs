//! Puts secrets and the logins of package indexes in a request's headers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderMap, HeaderValue};
use tokio::time::Instant;

use super::protocol::{Answer, CredentialSpec, FromInterceptor, MAX_SECRET_LEN, Renewal, SecretText};
use super::redact::Needle;
use super::supervisor::SupervisorLink;
use crate::rules::{Host, RequestPath};
use crate::util::memory_file;
use crate::util::sync::lock;
use crate::util::text::replace;

/// The token that cargo has in a jail, since it sends no request without one.
pub(crate) const CARGO_PLACEHOLDER: &str = "jail-placeholder";

/// Only packages have these, so an index may keep them anywhere on its host.
const PACKAGE_ENDINGS: [&str; 4] = [".whl", ".whl.metadata", ".tgz", ".crate"];
/// A forge has these for its repositories too.
const ARCHIVE_ENDINGS: [&str; 4] = [".tar.gz", ".tar.gz.metadata", ".zip", "/download"];
/// How many of a secret's values are taken out of responses.
const MAX_VALUES: usize = 8;
/// The least time between two runs of a secret's command.
const COMMAND_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Credential {
    index: usize,
    pub spec: CredentialSpec,
    /// The newest is the last.
    values: Mutex<Vec<Arc<Value>>>,
    /// When it may be read again. It is locked while that happens.
    next_renewal: tokio::sync::Mutex<Instant>,
}

pub(super) struct Value {
    text: SecretText,
    needles: Vec<Arc<Needle>>,
}

impl Value {
    fn new(text: SecretText, spec: &CredentialSpec) -> Arc<Self> {
        let mut forms = vec![text.as_bytes().to_vec()];
        if spec.index_path.is_some() {
            forms = vec![text.rsplit(' ').next().unwrap_or_default().into()];
            // Either half may be the token, if the other is empty.
            let login = decode_basic(text.as_bytes()).unwrap_or_default();
            forms.extend(login.splitn(2, |byte| *byte == b':').filter(|half| !half.is_empty()).last().map(Vec::from));
        }
        let (placeholder, mut needles) = (spec.placeholder.as_bytes(), Vec::new());
        for form in forms {
            needles.extend(Needle::new(&form, placeholder));
            // Basic authentication encodes it, after a user's name of any length.
            for offset in 0..3 {
                needles.extend(Needle::new(&base64_at(offset, &form), &base64_at(offset, placeholder)));
            }
        }
        Arc::new(Self { text, needles })
    }
}

/// The characters that depend on `bytes` alone, when `offset` others come before them.
fn base64_at(offset: usize, bytes: &[u8]) -> Vec<u8> {
    let encoded = BASE64_STANDARD.encode([&vec![0; offset], bytes].concat());
    encoded.bytes().take((offset + bytes.len()) * 8 / 6).skip((offset * 8).div_ceil(6)).collect()
}

impl Credential {
    pub fn new(index: usize, spec: CredentialSpec, value: SecretText) -> Self {
        let values = Mutex::new(vec![Value::new(value, &spec)]);
        Self { index, spec, values, next_renewal: Instant::now().into() }
    }

    pub fn is_for(&self, host: &Host, port: u16) -> bool {
        self.spec.hosts.iter().any(|entry| entry.opens(host, port))
    }

    fn value(&self) -> Option<Arc<Value>> {
        lock(&self.values).last().cloned()
    }

    pub fn needles(&self) -> Vec<Arc<Needle>> {
        lock(&self.values).iter().flat_map(|value| value.needles.clone()).collect()
    }

    /// Returns whether it now has another value than the `rejected` one.
    pub async fn renew(&self, rejected: &Value, supervisor: &SupervisorLink) -> bool {
        let is_renewed = || self.value().is_some_and(|value| value.text != rejected.text);
        let asked = Instant::now();
        let mut next = self.next_renewal.lock().await;
        let interval = if self.spec.renewal == Renewal::Command { COMMAND_INTERVAL } else { Duration::ZERO };
        // Another request has had it read while this one waited.
        if self.spec.renewal == Renewal::Never || is_renewed() || *next > asked + interval {
            return is_renewed();
        }
        tokio::time::sleep_until(*next).await;
        *next = Instant::now() + interval;
        let answer = supervisor.ask(|id| FromInterceptor::Renew { id, credential: self.index }).await;
        let Some((Answer::Renewed, Some(file))) = answer else { return false };
        let mut buffer = zeroize::Zeroizing::new(vec![0; MAX_SECRET_LEN]);
        let text = memory_file::read(&file, &mut buffer).ok().and_then(|bytes| str::from_utf8(bytes).ok());
        let Some(text) = text.filter(|text| *text != *rejected.text) else { return false };
        let mut values = lock(&self.values);
        if values.len() == MAX_VALUES {
            values.remove(0);
        }
        values.push(Value::new(text.to_owned().into(), &self.spec));
        true
    }

    /// Whether `path` is a page or a package of this index, and not its API for accounts.
    fn is_download(&self, path: &RequestPath) -> bool {
        let Some(index) = &self.spec.index_path else { return false };
        let parent = index.trim_end_matches('/').trim_end_matches(|c| c != '/');
        path.readings().all(|reading| {
            let ends_in = |endings: &[&str]| endings.iter().any(|ending| reading.ends_with(ending));
            let is_among_packages = reading.starts_with(parent) && index != "/"
                || ["/pypi/", "/crates/"].iter().any(|dir| reading.contains(dir));
            let is_package = ends_in(&PACKAGE_ENDINGS) || ends_in(&ARCHIVE_ENDINGS) && is_among_packages;
            match reading.strip_prefix(index) {
                Some(rest) if rest.starts_with("-/") => false,
                Some(rest) => is_package || !(index == "/" && rest.starts_with("api/")),
                None => is_package,
            }
        })
    }
}

/// What has been put in one request.
#[derive(Default)]
pub(super) struct Applied<'a> {
    pub used: Vec<(&'a Credential, Arc<Value>)>,
    /// For the encoded forms in which they were sent.
    pub needles: Vec<Arc<Needle>>,
}

/// `credentials` are those of the request's host. `download` is its path, if all it does is to read.
pub(super) fn apply<'a>(
    credentials: &[&'a Credential],
    headers: &mut HeaderMap,
    download: Option<&RequestPath>,
) -> Applied<'a> {
    let mut applied = Applied::default();
    let secrets = credentials.iter().filter(|credential| credential.spec.is_secret());
    let secrets = secrets.filter_map(|credential| Some((*credential, credential.value()?)));
    let mut secrets: Vec<Substitution> =
        secrets.map(|(credential, value)| Substitution { credential, value, is_used: false }).collect();
    for (_, header) in headers.iter_mut().filter(|(name, _)| *name != header::HOST) {
        substitute(header, &mut secrets, &mut applied.needles);
    }
    applied
        .used
        .extend(secrets.into_iter().filter(|secret| secret.is_used).map(|secret| (secret.credential, secret.value)));
    // npm sends the name of a variable that is not set.
    let is_no_login = |own: &HeaderValue| own == CARGO_PLACEHOLDER || own.as_bytes().starts_with(b"Bearer ${");
    let path = download.filter(|_| headers.get(header::AUTHORIZATION).is_none_or(is_no_login));
    let logins = credentials.iter().filter(|credential| path.is_some_and(|path| credential.is_download(path)));
    // Of several indexes on one host, the one that shares most of the path.
    let shared = |login: &&&Credential| {
        let index = login.spec.index_path.as_deref().unwrap_or_default();
        path.map(|path| index.bytes().zip(path.normalized.bytes()).take_while(|(one, other)| one == other).count())
    };
    if let Some(login) = logins.max_by_key(shared)
        && let Some(value) = login.value()
        && let Some(header) = sensitive(value.text.as_bytes())
    {
        headers.insert(header::AUTHORIZATION, header);
        applied.used.push((login, value));
    }
    applied
}

/// A secret's part in one request.
struct Substitution<'a> {
    credential: &'a Credential,
    value: Arc<Value>,
    is_used: bool,
}

/// Replaces the placeholders in `header`, or else those in its Basic authentication. Only what the jail has sent is
/// decoded: a value that was read as base64 would come back in a form that no needle finds.
fn substitute(header: &mut HeaderValue, secrets: &mut [Substitution], needles: &mut Vec<Arc<Needle>>) {
    let mut replaced = with_values(header.as_bytes(), secrets);
    if replaced.is_none()
        && let Some(login) = decode_basic(header.as_bytes())
        && let Some(real) = with_values(&login, secrets)
    {
        let sent = BASE64_STANDARD.encode(real);
        needles.extend(Needle::new(sent.trim_end_matches('=').as_bytes(), BASE64_STANDARD.encode(login).as_bytes()));
        replaced = Some(format!("Basic {sent}").into());
    }
    if let Some(new) = replaced.and_then(|bytes| sensitive(&bytes)) {
        *header = new;
    }
}

/// `None` if `text` holds no placeholder.
fn with_values(text: &[u8], secrets: &mut [Substitution]) -> Option<Vec<u8>> {
    let mut replaced: Option<Vec<u8>> = None;
    for Substitution { credential, value, is_used } in secrets {
        if let Some(new) = replace(replaced.as_deref().unwrap_or(text), &credential.spec.placeholder, &value.text) {
            (replaced, *is_used) = (Some(new), true);
        }
    }
    replaced
}

fn decode_basic(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    scheme.eq_ignore_ascii_case(b"Basic ").then(|| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())?
}

/// HTTP/2 then keeps it out of its compression table.
fn sensitive(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}
