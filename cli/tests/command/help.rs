//! Help, the manual page, completions and colour.

use crate::support::printed;

/// Every command in `softcm --help`.
fn commands() -> Vec<String> {
    let help = printed("softcm --help");
    let listing = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = listing.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(Into::into).collect();
    assert!(names.len() >= 5, "{help}");
    names
}

fn flags(help: &str) -> impl Iterator<Item = &str> {
    let words = help.split(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
    words.filter(|word| word.starts_with("--") && !["--", "--help"].contains(word))
}

#[test]
fn every_command_has_examples_and_is_in_the_manual_and_the_docs() {
    let manual = printed("softcm man").replace(r"\-", "-");
    let docs = include_str!("../../../docs/cli.md");
    for command in commands() {
        let help = printed(&format!("softcm {command} --help"));
        assert!(help.contains("Examples:"), "{command} has no examples");
        for word in flags(&help).chain([&*format!("softcm {command}")]) {
            assert!(manual.contains(word), "the manual lacks {word}");
            assert!(docs.contains(word), "docs/cli.md lacks {word}");
        }
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str, before: &str, word: &str| {
        printed(&format!(
            "source <(softcm completions bash); COMP_WORDS=({words} {word})
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _softcm softcm {word} {before}
             echo ${{COMPREPLY[*]}}"
        ))
    };
    assert_eq!(complete("softcm", "softcm", "dev"), "device");
    assert_eq!(complete("softcm run", "run", "--pri"), "--private");
}

#[test]
fn only_a_terminal_gets_colour_and_no_color_turns_it_off() {
    for command in ["softcm --help", "softcm doctor"] {
        let on_terminal = format!("TERM=xterm script -qec '{command}' /dev/null");
        assert!(printed(&on_terminal).contains('\x1b'));
        assert!(!printed(&format!("NO_COLOR=1 {on_terminal}")).contains('\x1b'));
        assert!(!printed(command).contains('\x1b'));
    }
}
