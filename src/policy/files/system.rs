//! Where the system's own files lie.

use std::path::Path;

use crate::rules::is_within;

/// Programs, libraries, and the settings that they cannot work without. Each costs a mount.
pub(super) const MINIMAL: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/run/current-system/sw",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    // What the distribution's man, Maven, ImageMagick, R and TeX need. Not Maven's settings.xml, which may hold passwords.
    "/etc/ImageMagick-6",
    "/etc/ImageMagick-7",
    "/etc/R",
    "/etc/texmf",
    "/var/lib/texmf",
    "/etc/groff",
    "/etc/man_db.conf",
    "/etc/manpath.config",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    // Certificates, where each family of distributions keeps them. Not the private keys beside them.
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates/extracted",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/var/lib/ca-certificates",
    // Runtimes size their thread pools and heaps from this.
    "/sys/devices/system/cpu",
];

pub(super) fn overlaps_minimal(dir: &Path) -> bool {
    MINIMAL
        .iter()
        .chain(&["/etc", "/proc", "/sys", "/dev/pts"])
        .any(|system| is_within(dir, system.as_ref()) || is_within(system.as_ref(), dir))
}

/// System accounts have homes such as `/` and `/usr/sbin`, which an empty directory must not cover.
pub(crate) fn can_be_home(dir: &Path) -> bool {
    dir.is_absolute() && !overlaps_minimal(dir) && !dir.starts_with("/dev/null")
}
