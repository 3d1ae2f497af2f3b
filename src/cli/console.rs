//! Writes to the user: messages, results and tables.

use std::fmt::Display;
use std::io::Write;

/// Tells the user, on stderr.
pub fn say(message: impl Display) {
    // A raw terminal does not return the carriage by itself.
    let raw = rustix::termios::tcgetattr(std::io::stderr())
        .is_ok_and(|modes| !modes.output_modes.contains(rustix::termios::OutputModes::OPOST));
    let _ = std::io::stderr().write_all(format!("jail: {message}{}\n", if raw { "\r" } else { "" }).as_bytes());
}

/// Prints a result, on stdout. A reader that has gone is no error.
pub fn print(text: impl Display) -> jail::Result<()> {
    match std::io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => jail::Context::cannot(written, "write to standard output"),
    }
}

/// Lines up the columns of `rows`.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let rows: Vec<[String; N]> = rows.iter().map(|row| row.each_ref().map(|cell| jail::printable(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60));
    let line = |row: &[String; N]| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
