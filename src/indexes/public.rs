//! Knows the public indexes, which a tool with no settings uses.

use crate::policy::Index;

/// Their hosts bear their names.
pub(super) fn is_named_after(host: &str, index: Index) -> bool {
    let labels: Vec<&str> = host.rsplit('.').skip(1).collect();
    matches!(
        (index, &labels[..]),
        (Index::Pip, ["pypi" | "pythonhosted", ..])
            | (Index::Npm, ["npmjs", ..])
            | (Index::Cargo, ["crates", _])
            | (Index::Go, ["golang", "proxy" | "sum"])
            | (Index::Maven, ["apache", "maven", _])
    )
}
