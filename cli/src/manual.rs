//! `softcm man` and `softcm completions`, both made from the definitions that parse arguments.

use crate::exit::{Exit, print};
use anyhow::Result;
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, italic, roman};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(softcm completions bash)
  softcm completions fish > ~/.config/fish/completions/softcm.fish")]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self, mut softcm: Command) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut softcm, "softcm", &mut script);
        print(&script).map(|()| Exit::SUCCESS)
    }
}

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softcm man | man -l -")]
pub(crate) struct Manual {}

const ENVIRONMENT: [(&str, &str); 6] = [
    ("SOFTCM_FABRIC", "Set by softcm run, for the programs and softcm commands under it."),
    ("LD_PRELOAD", "Kept. softcm run adds its library at the end."),
    ("ASAN_OPTIONS", "Kept. softcm run puts verify_asan_link_order=0 at the start."),
    ("TSAN_OPTIONS", "Kept. softcm run puts die_after_fork=0 at the start."),
    ("XDG_RUNTIME_DIR, TMPDIR", "Where fabrics and the library go if /dev/shm will not do."),
    ("NO_COLOR", "Turns colour off. Only a terminal gets colour."),
];

impl Manual {
    /// One page for every command.
    pub(crate) fn run(self, softcm: Command) -> Result<Exit> {
        let mut softcm = softcm.disable_help_subcommand(true);
        softcm.build();
        let (man, mut page) = (Man::new(softcm.clone()), Vec::new());
        man.render_title(&mut page)?;
        man.render_name_section(&mut page)?;
        man.render_synopsis_section(&mut page)?;
        man.render_description_section(&mut page)?;

        let mut roff = Roff::new();
        add_notes(&mut roff, &softcm);
        roff.control("SH", ["COMMANDS"]);
        add_commands(&mut roff, &softcm);
        roff.control("SH", ["ENVIRONMENT"]);
        for (name, meaning) in ENVIRONMENT {
            roff.control("TP", []).text([bold(name)]).text([roman(meaning)]);
        }
        roff.control("SH", ["SEE ALSO"]).text([roman("rdma_cm(7), rping(1), ld.so(8)")]);
        roff.to_writer(&mut page)?;
        print(&page).map(|()| Exit::SUCCESS)
    }
}

fn add_commands(roff: &mut Roff, parent: &Command) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let usage = command.clone().render_usage().to_string();
        let about = command.get_long_about().or(command.get_about());
        roff.control("SS", [command.get_bin_name().unwrap_or(command.get_name())]);
        roff.text([italic(usage.trim_start_matches("Usage: "))]).control("PP", []);
        roff.text([roman(about.map(ToString::to_string).unwrap_or_default())]);
        let is_shown = |argument: &&Arg| !argument.is_hide_set() && argument.get_id() != "help";
        for argument in command.get_arguments().filter(is_shown) {
            roff.control("TP", []).text([bold(argument.to_string())]);
            roff.text([roman(describe(argument))]);
        }
        add_notes(roff, command);
        add_commands(roff, command);
    }
}

fn describe(argument: &Arg) -> String {
    let help = argument.get_long_help().or(argument.get_help());
    let mut text = help.map(ToString::to_string).unwrap_or_default();
    if !argument.get_action().takes_values() {
        return text;
    }
    let values = argument.get_possible_values();
    let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
    if !names.is_empty() {
        text += &format!(" [one of: {}]", names.join(", "));
    }
    if let [default] = argument.get_default_values() {
        text += &format!(" [default: {}]", default.display());
    }
    text
}

fn add_notes(roff: &mut Roff, command: &Command) {
    let notes = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for paragraph in notes.split_terminator("\n\n") {
        let is_laid_out = paragraph.contains("\n  ");
        roff.control("PP", []).control(if is_laid_out { "nf" } else { "fi" }, []);
        roff.text([roman(paragraph)]).control("fi", []);
    }
}
