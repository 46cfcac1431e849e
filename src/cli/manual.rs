//! The manual page: every command with its own options, and then each shared option once.

use clap::{Arg, Command};
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use super::commands::{program, sections};

pub fn page() -> std::io::Result<Vec<u8>> {
    let mut program = program(|_| true).disable_help_subcommand(true);
    program.build();
    let (mut page, front) = (Vec::new(), Man::new(program.clone()).title("VOLFILTER"));
    front.render_title(&mut page)?;
    front.render_name_section(&mut page)?;
    front.render_synopsis_section(&mut page)?;
    verbatim(program.get_after_help().unwrap_or_default()).to_writer(&mut page)?;

    // `run` has all the options that the commands share, and one of its own.
    let run = program.find_subcommand("run").expect("it is in the table").clone();
    let run = run.mut_arg("spec", |spec| spec.hide(true));
    let is_shared =
        |arg: &Arg| run.get_arguments().any(|it| it.get_id() == arg.get_id() && !it.is_hide_set());
    for (heading, names) in sections() {
        let heading = format!("COMMANDS: {}", heading.to_uppercase());
        let mut text = Roff::new();
        text.control("SH", [heading.as_str()]);
        for mut command in names.iter().filter_map(|name| program.find_subcommand(name).cloned()) {
            let about = format!("{}.", command.get_about().unwrap_or_default());
            text.control("SS", [command.get_name()]).text([roman(about)]);
            std::mem::take(&mut text).to_writer(&mut page)?;
            verbatim(&command.render_usage()).to_writer(&mut page)?;
            page.extend(own_options(&command, is_shared)?.bytes());
            verbatim(command.get_after_help().unwrap_or_default()).to_writer(&mut page)?;
        }
    }
    Man::new(run).render_options_section(&mut page)?;
    Ok(page)
}

/// Renders the options without the heading that `clap_mangen` gives them, which would start a new
/// section of the page.
fn own_options(command: &Command, is_shared: impl Fn(&Arg) -> bool) -> std::io::Result<String> {
    let own = command.clone().mut_args(|arg| {
        let is_hidden = arg.is_hide_set() || is_shared(&arg);
        arg.hide(is_hidden).help_heading(None)
    });
    let mut text = Vec::new();
    Man::new(own).render_options_section(&mut text)?;
    Ok(String::from_utf8_lossy(&text).replace(".SH OPTIONS\n", ""))
}

fn verbatim(text: &impl ToString) -> Roff {
    let mut block = Roff::new();
    block.control("PP", []).control("nf", []);
    for line in text.to_string().lines() {
        block.text([roman(line)]);
    }
    block.control("fi", []);
    block
}
