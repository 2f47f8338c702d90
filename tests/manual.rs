//! Runs the manual's examples and its walks through a project, and follows its links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Sandbox, files_below, repository};

/// In a command's output, this stands for any text that the manual leaves out.
const LEFT_OUT: char = '…';

fn pages() -> Vec<PathBuf> {
    let mut pages = files_below(&repository("docs"));
    pages.retain(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.push(repository("README.md"));
    pages
}

/// The title and the body of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

/// Each `toml` block of the manual is a valid project, and one with steps is a scenario that passes.
#[test]
fn the_manuals_examples_run() {
    let mut scenarios = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for (_, example) in blocks(&text).filter(|(title, _)| *title == "toml") {
            let sandbox = Sandbox::empty();
            let ran = if example.contains("[[step]]") {
                scenarios += 1;
                sandbox.write("example.test.toml", example);
                sandbox.call("test")
            } else {
                sandbox.write("rulefold.toml", example);
                sandbox.call("check --strict")
            };
            let printed = ran.out + &ran.messages;
            assert_eq!(ran.code, Some(0), "{page:?}:\n{example}\n{printed}");
        }
    }
    assert!(scenarios >= 30);
}

#[test]
fn the_manuals_commands_print_what_it_shows() {
    for page in [
        "tutorial",
        "close",
        "recipes",
        "diagnostics",
        "infer",
        "insight",
    ] {
        let commands = walk_through(&format!("docs/{page}.md"));
        assert!(commands > 0, "{page} has no commands");
    }
}

/// Follows a page in an empty folder, and gives the number of its commands. A block whose title
/// names a file writes that file, or with `from` must be a part of it. The commands are in `console` blocks.
fn walk_through(page: &str) -> usize {
    let text = fs::read_to_string(repository(page)).unwrap();
    let sandbox = Sandbox::empty();
    let mut commands = 0;
    for (title, body) in blocks(&text) {
        if let Some((_language, file)) = title.split_once(" from ") {
            let whole = fs::read_to_string(sandbox.path(file)).unwrap();
            assert!(whole.contains(body), "{page}: {file} lacks\n{body}");
        } else if let Some((_language, file)) = title.split_once(' ') {
            write_block(&sandbox, file, body);
        } else if title == "console" {
            for command in body.split("$ rulefold ").skip(1) {
                let (line, shown) = command.split_once('\n').unwrap();
                check_command(&sandbox, line, shown);
                commands += 1;
            }
        }
    }
    commands
}

fn write_block(sandbox: &Sandbox, file: &str, body: &str) {
    if let Some(name) = file.strip_suffix(", last line") {
        let old = fs::read_to_string(sandbox.path(name)).unwrap();
        let (kept, _last_line) = old.trim_end().rsplit_once('\n').unwrap();
        sandbox.write(name, format!("{kept}\n{body}"));
    } else {
        sandbox.write(file, body);
    }
}

/// The command must print what the page shows, and no more.
fn check_command(sandbox: &Sandbox, line: &str, shown: &str) {
    // Results and messages share one file, so that they follow each other as on a terminal.
    let screen = tempfile::NamedTempFile::new().unwrap();
    let writer = screen.reopen().unwrap();
    let mut command = sandbox.command(line);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let has_failed = !command.status().unwrap().success();
    let printed = fs::read_to_string(screen.path()).unwrap();
    assert_eq!(has_failed, line.ends_with("# fails"), "{line}:\n{printed}");
    assert!(is_shown_as(&printed, shown), "{line}:\n{printed}");
}

fn is_shown_as(printed: &str, shown: &str) -> bool {
    let Some((start, rest_shown)) = shown.split_once(LEFT_OUT) else {
        return printed == shown;
    };
    let Some(rest) = printed.strip_prefix(start) else {
        return false;
    };
    let mut places = rest.char_indices().map(|(place, _)| place);
    places.any(|place| is_shown_as(&rest[place..], rest_shown))
}

#[test]
fn an_output_must_be_whole_but_for_what_is_marked_as_left_out() {
    assert!(is_shown_as("a\nb\nc\n", "a\n…\nc\n"));
    assert!(is_shown_as("in 0.1 s\n", "in …\n"));
    assert!(!is_shown_as("a\nb\nc\n", "a\nc\n"));
    assert!(!is_shown_as("a\nb\nc\n", "…\nb\n"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let prose = text.split("```").step_by(2);
        for after_label in prose.flat_map(|part| part.split("](").skip(1)) {
            let (link, _) = after_label.split_once(')').unwrap();
            if !link.starts_with("http") && !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let Some((file, anchor)) = link.split_once('#') else {
        return page.with_file_name(link).exists();
    };
    let target = if file.is_empty() {
        page.to_path_buf()
    } else {
        page.with_file_name(file)
    };
    let text = fs::read_to_string(target).unwrap_or_default();
    let mut headings = text.lines().filter(|line| line.starts_with('#'));
    headings.any(|heading| anchor_of(heading) == anchor)
}

fn anchor_of(heading: &str) -> String {
    let mut words = heading.trim_start_matches('#').trim().to_lowercase();
    words.retain(|character| character.is_alphanumeric() || " -_".contains(character));
    words.replace(' ', "-")
}
