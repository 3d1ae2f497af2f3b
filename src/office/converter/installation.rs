//! Finds LibreOffice and what goes with it, and says what is missing.

use std::path::{Path, PathBuf};

use crate::office::format::Family;
use crate::util::dir::children;
use crate::{Error, Finding, Health, Result};

/// Where distributions put it. `PATH` is not asked, since it may lead into the workspace.
const ROOTS: [&str; 3] = ["/usr/lib/libreoffice", "/usr/lib64/libreoffice", "/usr/local/lib/libreoffice"];
const PACKAGES: &str = "libreoffice-writer-nogui libreoffice-calc-nogui libreoffice-impress-nogui";

pub(super) struct Installation {
    /// With no link in it.
    pub root: PathBuf,
    /// What a user profile must name, or LibreOffice rebuilds the profile and starts over.
    pub build: String,
}

impl Installation {
    pub fn find() -> Result<Self> {
        // LibreOffice's own packages install to /opt/libreofficeN.M.
        let mut own: Vec<PathBuf> = children(Path::new("/opt")).filter(|dir| is_named(dir, "libreoffice")).collect();
        own.sort();
        let mut roots = ROOTS.into_iter().map(PathBuf::from).chain(own);
        roots.find_map(|root| Self::at(&root)).ok_or_else(|| missing("LibreOffice", PACKAGES))
    }

    fn at(root: &Path) -> Option<Self> {
        let version = std::fs::read_to_string(root.join("program/versionrc")).ok()?;
        let build = version.lines().find_map(|line| line.strip_prefix("buildid="))?.to_owned();
        Some(Self { root: root.canonicalize().ok()?, build }).filter(|found| found.program().is_file())
    }

    pub fn program(&self) -> PathBuf {
        self.root.join("program/soffice.bin")
    }

    pub fn require(&self, family: Family) -> Result<()> {
        let (module, name) = match family {
            Family::Text => ("writer", "LibreOffice Writer"),
            Family::Sheets => ("calc", "LibreOffice Calc"),
            Family::Slides => ("impress", "LibreOffice Impress"),
        };
        let installed = self.root.join(format!("share/registry/{module}.xcd")).is_file();
        if installed { Ok(()) } else { Err(missing(name, &format!("libreoffice-{module}-nogui"))) }
    }
}

pub(super) fn require_poppler() -> Result<()> {
    let installed = ["/usr/local/bin/pdftoppm", "/usr/bin/pdftoppm"].iter().any(|path| Path::new(path).is_file());
    if installed { Ok(()) } else { Err(missing("pdftoppm, which draws pages as PNG,", "poppler-utils")) }
}

fn require_cjk_font() -> Result<()> {
    fn holds_it(dir: &Path, depth: u8) -> bool {
        children(dir).any(|path| is_named(&path, "NotoSansCJK") || depth > 0 && holds_it(&path, depth - 1))
    }
    let installed = ["/usr/share/fonts", "/usr/local/share/fonts"].iter().any(|dir| holds_it(dir.as_ref(), 3));
    if installed { Ok(()) } else { Err(missing("the font for Chinese, Japanese and Korean", "fonts-noto-cjk")) }
}

/// What this host has for conversions. Nothing that it lacks keeps other jails from starting.
pub fn examine() -> Vec<Finding> {
    let office = Installation::find().and_then(|found| {
        for family in [Family::Text, Family::Sheets, Family::Slides] {
            found.require(family)?;
        }
        Ok(format!("Writer, Calc and Impress in {}", found.root.display()))
    });
    let checks = [
        ("libreoffice", office),
        ("poppler", require_poppler().map(|()| "pdftoppm draws pages as PNG".into())),
        ("fonts", require_cjk_font().map(|()| "Noto Sans CJK".into())),
    ];
    let finding = |(check, found): (_, Result<String>)| match found {
        Ok(detail) => Finding::ok(check, detail),
        Err(error) => Finding::lacking(check, Health::Limited, &error),
    };
    checks.into_iter().map(finding).collect()
}

fn missing(what: &str, packages: &str) -> Error {
    Error::new(format_args!("{what} is not installed")).with_fix(format_args!("on Debian: apt install {packages}"))
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
}
