//! `jail manual` and `jail completions`, both made from the definitions of the flags.

use clap::CommandFactory;
use jail::{Context, Result};

use super::console::print;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

pub fn completions(arguments: &Completions) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::Arguments::command(), "jail", &mut script);
    print(String::from_utf8_lossy(&script)).map(|()| 0)
}

/// One page, with a section for each subcommand.
pub fn manual() -> Result<u8> {
    let mut command = super::Arguments::command().disable_help_subcommand(true);
    command.build();
    let render = || {
        let (mut page, whole) = (Vec::new(), clap_mangen::Man::new(command.clone()));
        whole.render_title(&mut page)?;
        whole.render_name_section(&mut page)?;
        whole.render_synopsis_section(&mut page)?;
        for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
            let (mut text, part) = (Vec::new(), clap_mangen::Man::new(subcommand.clone()));
            part.render_description_section(&mut text)?;
            part.render_synopsis_section(&mut text)?;
            part.render_options_section(&mut text)?;
            let text = String::from_utf8_lossy(&text).replace("\n.SH ", "\n.SS ");
            page.extend(format!(".SH \"JAIL {}\"\n{text}", subcommand.get_name().to_uppercase()).bytes());
        }
        page.extend(b".SH SEE ALSO\nThe policy reference and the other guides, in /usr/share/doc/jail.");
        Ok::<_, std::io::Error>(page)
    };
    print(String::from_utf8_lossy(&render().cannot("write the manual")?)).map(|()| 0)
}
