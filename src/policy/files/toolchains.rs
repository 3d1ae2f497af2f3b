//! Finds the user's own toolchains and engines, by where they lie. It runs none of them.

use std::path::{Path, PathBuf};

use super::specs::{RuleKind, RuleSpec};
use crate::policy::Caller;
use crate::policy::format::ENGINES;
use crate::rules::symlinks::Writable;
use crate::rules::{Access, Layer, Origin};
use crate::util::dir::children;
use crate::util::small_file::read_text;
use crate::util::text::has_login;

/// Each is an alias, after a colon.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    ["python", "node", "rust", "go", "java"].into_iter().chain(ENGINES.names())
}

pub(super) fn cargo_home(caller: &Caller) -> PathBuf {
    caller.dir("CARGO_HOME", ".cargo")
}

/// The `PYTHONUSERBASE` of the `python` add-on.
const USER_INSTALLS: &str = "/run/jail/local";

/// Settings inside an installation that may hold a token. The jail sees them empty.
const TOKEN_FILES: [&str; 8] =
    ["pip.conf", "uv.toml", ".condarc", "condarc", ".mambarc", ".npmrc", "etc/npmrc", "lib/node_modules/npm/npmrc"];

/// The parts of cargo's settings that say how to build and where crates come from.
const CARGO_TABLES: [&str; 8] = ["alias", "build", "net", "profile", "registries", "resolver", "source", "target"];

pub(super) struct Toolchains<'a> {
    caller: &'a Caller,
    /// What an earlier jail may have written. Nothing found there may lead elsewhere.
    writable: Writable,
    origin: Origin,
    pub specs: Vec<RuleSpec>,
}

impl<'a> Toolchains<'a> {
    pub fn new(caller: &'a Caller, writable: Writable) -> Self {
        let origin = Origin::named(Layer::Baseline, "the active Python environment");
        Self { caller, writable, origin, specs: Vec::new() }
    }

    pub fn find(&mut self, name: &str, origin: Origin) {
        self.origin = origin;
        match name {
            "python" => self.python(),
            "node" => self.node(),
            "rust" => self.rust(),
            "go" => self.go(),
            "java" => self.java(),
            engine => self.engine(engine),
        }
    }

    /// Shows the active environment and the Python that it was made from. Returns its variables.
    pub fn active_python(&mut self) -> Vec<&'static str> {
        let mut variables = Vec::new();
        for (variable, mark) in [("VIRTUAL_ENV", "pyvenv.cfg"), ("CONDA_PREFIX", "conda-meta")] {
            let Some(prefix) = self.caller.path(variable).filter(|prefix| prefix.join(mark).exists()) else { continue };
            variables.push(variable);
            let is_untrusted = self.writable.leads_through(&prefix);
            let settings = read_text(&prefix.join("pyvenv.cfg")).unwrap_or_default();
            let home = settings.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home");
            if let Some(base) = home.and_then(|(_, bin)| Path::new(bin.trim()).parent()).filter(|base| is_python(base))
            {
                let managed = |base: PathBuf| self.python_managers().iter().any(|manager| base.starts_with(manager));
                if !is_untrusted || base.canonicalize().is_ok_and(managed) {
                    self.installation(base);
                }
            }
            self.installation(&prefix);
        }
        variables
    }

    /// The directories in which pyenv, uv and conda keep their Pythons.
    fn python_managers(&self) -> Vec<PathBuf> {
        let caller = self.caller;
        let uv = caller.dir("XDG_DATA_HOME", ".local/share").join("uv/python");
        let mut dirs = vec![caller.dir("PYENV_ROOT", ".pyenv"), caller.path("UV_PYTHON_INSTALL_DIR").unwrap_or(uv)];
        dirs.extend(caller.path("CONDA_EXE").and_then(|conda| Some(conda.parent()?.parent()?.to_owned())));
        dirs.extend(caller.path("MAMBA_ROOT_PREFIX"));
        dirs.extend(["miniconda3", "miniforge3", "anaconda3", ".conda/envs"].map(|name| caller.home.join(name)));
        dirs
    }

    fn python(&mut self) {
        for manager in self.python_managers() {
            self.installation(&manager);
            for prefix in [manager.join("versions"), manager.join("envs"), manager].iter().flat_map(|dir| children(dir))
            {
                self.blank_tokens(&prefix);
            }
        }
        // What `pip install --user` installed.
        for dir in children(&self.caller.home.join(".local/lib")).filter(|dir| dir.join("site-packages").is_dir()) {
            // The jail has a user site of its own, which leads on to this one.
            let own = Path::new(USER_INSTALLS).join("lib").join(dir.file_name().unwrap_or_default());
            let packages = serde_json::Value::from(dir.join("site-packages").to_string_lossy());
            let line = format!("import site; site.addsitedir({packages})\n");
            self.specs.push(RuleSpec::synthetic(own.join("site-packages/host.pth"), line, &self.origin));
            self.show(dir);
        }
        self.programs(&["python3", "python", "pip", "pip3", "pytest", "uv", "uvx"], is_python);
    }

    fn node(&mut self) {
        let nvm = self.caller.dir("NVM_DIR", ".nvm");
        for name in ["nvm.sh", "alias", "versions"] {
            self.show(nvm.join(name));
        }
        for prefix in children(&nvm.join("versions/node")) {
            self.blank_tokens(&prefix);
        }
        self.programs(&["node", "npm", "npx", "corepack", "pnpm", "yarn"], |prefix| {
            prefix.join("lib/node_modules").is_dir()
        });
    }

    fn rust(&mut self) {
        let cargo = cargo_home(self.caller);
        self.show(self.caller.dir("RUSTUP_HOME", ".rustup"));
        self.show(cargo.join("bin"));
        self.programs(&["cargo", "rustc", "rustup"], |prefix| prefix.join("lib/rustlib").is_dir());
        if self.writable.leads_through(&cargo) {
            return;
        }
        // An empty home for cargo is its private cache, and hides `credentials.toml`.
        self.specs.push(RuleSpec::new(&cargo, Access::Private, &self.origin, RuleKind::Implicit));
        let settings = ["config.toml", "config"].iter().find_map(|name| read_text(&cargo.join(name)));
        if let Some(mut settings) = settings.and_then(|text| text.parse::<toml::Table>().ok()) {
            settings.retain(|table, _| CARGO_TABLES.contains(&table));
            remove_secrets(&mut settings);
            self.specs.push(RuleSpec::synthetic(cargo.join("config.toml"), settings.to_string(), &self.origin));
        }
    }

    fn go(&mut self) {
        self.show(self.caller.home.join("go/bin"));
        self.programs(&["go", "gofmt"], |prefix| prefix.join("pkg/tool").is_dir());
    }

    fn java(&mut self) {
        let is_one = |prefix: &Path| {
            ["lib/modules", "lib/tools.jar", "bin/m2.conf", "lib/plugins"].iter().any(|mark| prefix.join(mark).exists())
        };
        if let Some(home) = self.caller.path("JAVA_HOME").filter(|home| is_one(home)) {
            self.installation(&home);
        }
        self.programs(&["java", "javac", "mvn", "gradle"], is_one);
    }

    /// An engine is one file, or a package from npm that needs Node.
    fn engine(&mut self, name: &str) {
        let dirs = self.caller.search_path().chain([self.caller.home.join(".local/bin")]);
        let Some(program) =
            dirs.map(|dir| dir.join(name)).find(|path| path.is_file() && !self.writable.leads_through(path))
        else {
            return;
        };
        let real = program.canonicalize().unwrap_or_default();
        if let Some(packages) = real.ancestors().filter(|dir| dir.ends_with("node_modules")).last() {
            // Its scope, which also holds the package with its native program.
            self.show(real.ancestors().find(|dir| dir.parent() == Some(packages)).unwrap_or(packages).to_owned());
            self.node();
        }
        self.show(program);
    }

    /// Shows each program that `PATH` finds, and its installation if that `is_one`.
    fn programs(&mut self, names: &[&str], is_one: fn(&Path) -> bool) {
        let dirs: Vec<PathBuf> = self.caller.search_path().filter(|dir| !self.writable.leads_through(dir)).collect();
        for program in names.iter().filter_map(|name| dirs.iter().map(|dir| dir.join(name)).find(|path| path.is_file()))
        {
            for path in program.canonicalize().iter().chain([&program]) {
                let prefix = path.parent().filter(|bin| bin.ends_with("bin")).and_then(Path::parent);
                if let Some(prefix) = prefix.filter(|prefix| is_one(prefix)) {
                    self.installation(prefix);
                }
            }
            self.show(program);
        }
    }

    fn installation(&mut self, prefix: &Path) {
        if self.writable.leads_through(prefix) {
            return;
        }
        // The home and `~/.local` can be a prefix too, and hold much else.
        if self.caller.home.join(".local").starts_with(prefix) {
            return self.show(prefix.join("lib"));
        }
        self.show(prefix.to_owned());
        self.blank_tokens(prefix);
    }

    fn show(&mut self, path: PathBuf) {
        self.specs.push(RuleSpec::new(path, Access::Read, &self.origin, RuleKind::Implicit));
    }

    fn blank_tokens(&mut self, prefix: &Path) {
        let files = TOKEN_FILES.iter().map(|name| prefix.join(name)).filter(|file| file.is_file());
        self.specs.extend(files.map(|file| RuleSpec::synthetic(file, "", &self.origin)));
        // Maven takes no empty file.
        let settings = prefix.join("conf/settings.xml");
        if settings.is_file() {
            self.specs.push(RuleSpec::synthetic(settings, "<settings/>", &self.origin));
        }
    }
}

fn is_python(prefix: &Path) -> bool {
    let has_library = children(&prefix.join("lib")).any(|dir| dir.join("os.py").is_file());
    prefix.is_absolute() && (has_library || prefix.join("pyvenv.cfg").is_file())
}

/// Drops tokens, and addresses that hold a user or a password.
fn remove_secrets(table: &mut toml::Table) {
    table.retain(|key, value| {
        !["token", "secret-key", "credential-provider"].contains(&key) && !value.as_str().is_some_and(has_login)
    });
    table.iter_mut().filter_map(|(_, value)| value.as_table_mut()).for_each(remove_secrets);
}
