//! Takes the connections to databases out of a project's file, for a process that opens none and so
//! must not get their passwords.

use std::ops::Range;

use toml::de::DeTable;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// The sections whose objects may have a `url`.
const SECTIONS: [&str; 2] = ["source", "publication"];

/// Gives each connection a stand-in. The checker compares them, so equal ones get the same in all files.
#[derive(Default)]
pub struct Connections {
    urls: Vec<String>,
}

impl Connections {
    /// The same definitions without any `url`, and without comments, which may hold an earlier one.
    /// All else keeps its place, so messages name the same lines. The text must be valid TOML.
    pub fn remove_from(&mut self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        for token in Source::new(text).lex() {
            if token.kind() == TokenKind::Comment {
                bytes[token.span().start()..token.span().end()].fill(b' ');
            }
        }
        for (url, place) in urls_in(text) {
            let mut stand_in = format!("'{}'", self.number_of(url));
            let line_ends = text[place.clone()].matches('\n').count();
            stand_in += &"\n".repeat(line_ends);
            // What is shorter than that has no room for a password.
            if place.len() >= stand_in.len() {
                let string = &mut bytes[place];
                string.fill(b' ');
                string[..stand_in.len()].copy_from_slice(stand_in.as_bytes());
            }
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn number_of(&mut self, url: String) -> usize {
        let known = self.urls.iter().position(|known| *known == url);
        known.unwrap_or_else(|| {
            self.urls.push(url);
            self.urls.len() - 1
        })
    }
}

/// Each with the place of its string, quotes and all.
fn urls_in(text: &str) -> Vec<(String, Range<usize>)> {
    let (root, _errors) = DeTable::parse_recoverable(text);
    let sections = SECTIONS
        .iter()
        .filter_map(|&name| root.get_ref().get(name)?.get_ref().as_table());
    let objects = sections.flat_map(|section| section.values());
    let values = objects.filter_map(|object| object.get_ref().as_table()?.get("url"));
    let mut urls = Vec::new();
    for value in values {
        // An empty one says that the source is read from its `path`.
        if let Some(url) = value.get_ref().as_str().filter(|url| !url.is_empty()) {
            urls.push((url.into(), value.span()));
        }
    }
    urls
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_connections_and_comments_go() {
        let text = r#"
            source.a = { url = "postgresql://me:secret@host/db", table = "t" } # was secret
            source."b.c".'url' = "pass\u0077ord=secret host=ü"
            transformation.t.group.standard.url = "'host=h password=formula # stays'"
            [publication.p]
            url = """
postgresql://me:secret@host/db"""
            table = "t"
        "#;
        let without = Connections::default().remove_from(text);
        assert!(!without.contains("secret"), "{without}");
        assert_eq!(without.len(), text.len());
        assert!(without.contains("'host=h password=formula # stays'"));
        assert!(DeTable::parse(&without).is_ok(), "{without}");
        let urls: Vec<String> = urls_in(&without).into_iter().map(|(url, _)| url).collect();
        assert_eq!(urls, ["0", "1", "0"]);
        assert_eq!(without.lines().count(), text.lines().count());
    }
}
