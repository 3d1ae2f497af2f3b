//! Links the binary statically, since loading shared libraries would be a seventh of a jail's start.
//!
//! The usual way, `-C target-feature=+crt-static`, cannot be asked for by a package that is installed
//! from git. So the libraries that Rust names are answered with scripts that point to their archives.
//! With no static C library on this machine, the binary is linked as usual.

use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| std::env::var(name).unwrap_or_default();
    let is_usual = variable("HOST") == variable("TARGET") && variable("CARGO_CFG_TARGET_ENV") == "gnu";
    if !is_usual
        || variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static")
        || !["libc.a", "libm.a", "libgcc_eh.a", "rcrt1.o"].into_iter().all(is_installed)
    {
        return Ok(());
    }
    let scripts = PathBuf::from(variable("OUT_DIR"));
    for (name, archives) in
        [("c", "-l:libc.a -l:libgcc.a -l:libgcc_eh.a"), ("m", "-l:libm.a"), ("gcc_s", "-l:libgcc_eh.a")]
    {
        std::fs::write(scripts.join(format!("lib{name}.so")), format!("GROUP({archives})"))?;
    }
    // Before glibc 2.34 these were libraries of their own.
    for name in ["dl", "pthread", "rt", "util"] {
        std::fs::write(scripts.join(format!("lib{name}.so")), format!("GROUP(-l:lib{name}.a -l:libc.a)"))?;
    }
    println!("cargo::rustc-link-arg-bins=-L{}", scripts.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");
    Ok(())
}

fn is_installed(file: &str) -> bool {
    let found = Command::new("cc").arg(format!("-print-file-name={file}")).output();
    found.is_ok_and(|found| Path::new(String::from_utf8_lossy(&found.stdout).trim()).is_absolute())
}
