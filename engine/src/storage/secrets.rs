//! Makes the errors of object storage fit to be shown and kept in the journal.
//!
//! A server may answer a wrong signature by repeating the whole request, with its key and its
//! token, and a client names the link that it has called, which may be signed.

use std::sync::LazyLock;

use regex::Regex;

const HIDDEN: &str = "***";

/// A value shorter than this, such as `true`, is a setting and no secret.
const SHORTEST_SECRET: usize = 6;

/// What is replaced, and by what. The patterns are fixed, and the tests use each of them.
static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        // Of a server's document, only the code and the first line of the message stay.
        (
            r"(?s)(<\?xml.*?)?<Error>.*?<Code>([^<]*)</Code>(\s*<Message>([^<\n]*))?.*</Error>",
            "$2: $4",
        ),
        // The user and the password of a link.
        (r"://[^/\s]*@", "://"),
        // The query of a link.
        (r"(://[^?\s]*)\?[^\s)]*", "$1"),
    ];
    let compiled = |(pattern, replacement)| Some((Regex::new(pattern).ok()?, replacement));
    rules.into_iter().filter_map(compiled).collect()
});

/// The message on one line, without any secret.
pub(crate) fn without_secrets(message: &str) -> String {
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        Some((name, value.into_string().ok()?))
    });
    hide(message, variables)
}

fn hide(message: &str, variables: impl Iterator<Item = (String, String)>) -> String {
    let mut message = message.to_string();
    for (name, value) in variables {
        if holds_secret(&name) && value.len() >= SHORTEST_SECRET {
            message = message.replace(&value, HIDDEN);
        }
    }
    for (pattern, replacement) in RULES.iter() {
        message = pattern.replace_all(&message, *replacement).into_owned();
    }
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn holds_secret(variable: &str) -> bool {
    let is_of_service = ["AWS_", "AZURE_", "GOOGLE_"]
        .iter()
        .any(|start| variable.starts_with(start));
    let is_secret = ["KEY", "SECRET", "TOKEN", "PASSWORD"]
        .iter()
        .any(|word| variable.contains(word));
    is_of_service && is_secret
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_code_and_the_message_of_a_document_stay() {
        let answer = "403 Forbidden: <?xml version=\"1.0\"?>\n<Error><Code>SignatureDoesNotMatch\
                      </Code><Message>Check your key.</Message><CanonicalRequest>GET\n\
                      x-amz-security-token:abc</CanonicalRequest></Error>";
        assert_eq!(
            hide(answer, std::iter::empty()),
            "403 Forbidden: SignatureDoesNotMatch: Check your key."
        );
    }

    #[test]
    fn links_and_variables_lose_their_secrets() {
        let variables = [
            ("AWS_SESSION_TOKEN".to_string(), "hunter2".to_string()),
            ("AWS_REGION".to_string(), "eu-west-1".to_string()),
        ];
        let message = "GET http://me:pw@host/a?sig=xyz in eu-west-1 with hunter2";
        assert_eq!(
            hide(message, variables.into_iter()),
            "GET http://host/a in eu-west-1 with ***"
        );
    }
}
