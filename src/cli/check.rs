//! `jail check`

use jail::policy::{Access, Glob, HostRule, Origin, Rules};
use jail::{Error, Policy, Request, Result, SecretRoute};
use serde_json::{Value, json};

use super::console::{print, say, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print what the jail would consist of: namespaces, mounts, limits, Landlock and seccomp
    #[arg(long, conflicts_with = "json")]
    spec: bool,
    #[command(flatten)]
    policy: Request,
}

/// The lists to show, each with its name in JSON.
const LISTS: [(Access, &str); 5] = [
    (Access::Read, "readable"),
    (Access::Write, "writable"),
    (Access::Protect, "protected"),
    (Access::Deny, "denied"),
    (Access::Private, "private"),
];

pub fn main(arguments: &Arguments) -> Result<u8> {
    let policy = match Policy::load(&arguments.policy) {
        Err(error) if arguments.json => {
            print(json!({ "valid": false, "errors": problems(std::slice::from_ref(&error)), "warnings": [] }))?;
            return Err(error);
        }
        policy => policy?,
    };
    let (rules, errors) = policy.resolve();
    let warnings = policy.lints(&rules);
    if arguments.json {
        let mut merged = settings(&policy);
        (merged["valid"], merged["errors"], merged["warnings"]) =
            (errors.is_empty().into(), problems(&errors), problems(&warnings));
        for (access, name) in LISTS {
            let entries = entries(&rules, access)
                .map(|(path, origin)| json!({ "path": path, "layer": origin.layer, "source": origin.source() }));
            merged[name] = entries.collect();
        }
        for (name, list) in other_lists(&policy, &rules, &jail::secret_routes(&policy)) {
            merged["sources"][name] = list
                .iter()
                .map(|(entry, origin)| json!({ "entry": entry, "layer": origin.layer, "source": origin.source() }))
                .collect();
        }
        print(merged)?;
    } else if arguments.spec {
        if errors.is_empty() {
            print(jail::spec(&policy)?.to_string().trim_end())?;
        }
    } else {
        print(describe(&policy, &rules))?;
    }
    warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    errors.iter().for_each(say);
    Ok(u8::from(!errors.is_empty()))
}

fn problems(errors: &[Error]) -> Value {
    errors.iter().map(|error| json!({ "cause": error.cause(), "fix": error.fix() })).collect()
}

fn settings(policy: &Policy) -> Value {
    let mut settings = json!(policy.switches());
    settings["revision"] = policy.revision().into();
    settings["workspace"] = policy.workspace().to_string_lossy().into();
    settings["user"] = policy.account().name.as_str().into();
    settings["limits"] = json!(policy.limits());
    let network = policy.network();
    let aliases = network.indexes.keys().map(|index| index.alias().to_owned());
    settings["allowedHosts"] = network.hosts.allow.iter().map(ToString::to_string).chain(aliases).collect();
    settings["deniedHosts"] = network.hosts.deny.iter().map(ToString::to_string).collect();
    settings["publish"] = network.publish.keys().map(|port| json!(port)).collect();
    // Names only: the values may be secrets.
    settings["env"] = policy.environment().keys().map(|name| name.to_string_lossy()).collect();
    settings
}

/// What is the jail's own counts as private, whatever the jail may do with it.
fn entries(rules: &Rules, access: Access) -> impl Iterator<Item = (String, &Origin)> {
    let listed =
        rules.iter().filter(move |(_, rule)| access == if rule.is_jails_own() { Access::Private } else { rule.access });
    let globs =
        rules.globs().iter().filter(move |_| access == Access::Deny).map(|glob| (glob.absolute(), glob.origin()));
    globs.chain(listed.map(|(path, rule)| (path.display().to_string(), &rule.origin)))
}

/// Its name, and each entry with its origin.
type EntryList<'a> = (&'static str, Vec<(String, &'a Origin)>);

fn other_lists<'a>(policy: &'a Policy, rules: &'a Rules, secrets: &'a [SecretRoute]) -> [EntryList<'a>; 8] {
    let network = policy.network();
    let globs = |globs: &'a [Glob]| globs.iter().map(|glob| (glob.written().to_owned(), glob.origin())).collect();
    let hosts = |rules: &'a [HostRule]| rules.iter().map(|rule| (rule.to_string(), &rule.origin));
    let aliases = network.indexes.iter().map(|(index, origin)| (index.alias().to_owned(), origin));
    let caches = rules.iter().filter(|(_, rule)| rule.is_cache());
    [
        ("except", globs(rules.exceptions())),
        ("empty", globs(rules.empties())),
        ("cache", caches.map(|(path, rule)| (path.display().to_string(), &rule.origin)).collect()),
        ("allowedHosts", hosts(&network.hosts.allow).chain(aliases).collect()),
        ("deniedHosts", hosts(&network.hosts.deny).collect()),
        ("rules", network.rules.iter().map(|rule| (rule.to_string(), &rule.host.origin)).collect()),
        ("secrets", secrets.iter().map(|route| (route.to_string(), &route.host.origin)).collect()),
        ("publish", network.publish.iter().map(|(port, origin)| (port.to_string(), origin)).collect()),
    ]
}

fn describe(policy: &Policy, rules: &Rules) -> String {
    let limits = policy.limits();
    let mut limited = format!("memory {}, cpu {}, tasks {}", limits.memory.value, limits.cpu.value, limits.tasks.value);
    limited.extend(limits.disk.map(|disk| format!(", disk {disk}")));
    limited.extend(limits.timeout.map(|timeout| format!(", timeout {timeout}")));
    let mut settings = settings(policy);
    settings["limits"] = limited.into();
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let words = |value: &Value| {
        value.as_array().map_or_else(|| word(value), |all| all.iter().map(word).collect::<Vec<_>>().join(" "))
    };
    let rows: Vec<_> =
        settings.as_object().into_iter().flatten().map(|(name, value)| [name.clone(), words(value)]).collect();
    let paths = LISTS.map(|(access, name)| (name, entries(rules, access).collect()));
    let secrets = jail::secret_routes(policy);
    let others = other_lists(policy, rules, &secrets).into_iter().filter(|(_, list)| !list.is_empty());
    let lists = paths.into_iter().chain(others).map(|(name, list): EntryList| {
        let rows = list
            .into_iter()
            .map(|(path, origin)| [format!("  {path}"), origin.layer.to_string(), origin.source().to_owned()]);
        format!("{name}\n{}", table(&rows.collect::<Vec<_>>()))
    });
    format!("{}\n\n{}", table(&rows), lists.collect::<Vec<_>>().join("\n\n"))
}
