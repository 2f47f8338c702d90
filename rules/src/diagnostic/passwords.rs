//! Hides the passwords of connections in the lines that a message quotes.
//!
//! The text need not be valid TOML, and the key of a connection may be the very thing that is
//! misspelt. So connections are found by their looks too. A formula that speaks of a password is none.

use std::sync::LazyLock;

use regex::Regex;

static CONNECTION: LazyLock<Regex> = LazyLock::new(|| {
    let string = r#"(?s:""".*?"""|\x27{3}.*?\x27{3})|"(\\.|[^"\\\n])*"|'[^'\n]*'"#;
    let value_of_url = format!(r#"\burl["']?\s*=\s*(({string})[ \t]*([,}}#\r\n]|$)|.*)"#);
    let url = r"\b(postgres(ql)?|s3a?|az|gs)://\S+";
    let pairs = r#"(\bpassword=[^"\n]*)?\b(host|hostaddr|dbname)=[^"\n]*"#;
    Regex::new(&format!("{value_of_url}|{url}|{pairs}")).expect("the pattern is a valid constant")
});

static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    let in_url = r#"://[^:/\s]*:(?<in_url>[^"\n]+)@"#;
    let in_option = r#"password\s*=\s*(?<in_option>'(\\+.|[^'\\])*'|(\\+.|[^\s"])+)"#;
    let in_query = r#"(?i:\b(sig|signature|security-token)=)(?<in_query>[^&"'\s]+)"#;
    Regex::new(&format!("{in_url}|{in_option}|{in_query}"))
        .expect("the pattern is a valid constant")
});

/// Replaces each byte of a password with `*`, which keeps all spans valid.
pub(super) fn masked(text: &str) -> String {
    let mut masked = text.to_string();
    // Most projects hold no connection, and need not wait for the patterns to be compiled.
    if !text.contains("://") && !text.contains("password") {
        return masked;
    }
    for connection in CONNECTION.find_iter(text) {
        for found in PASSWORD.captures_iter(connection.as_str()) {
            if let Some(password) = ["in_url", "in_option", "in_query"]
                .iter()
                .find_map(|group| found.name(group))
            {
                let start = connection.start() + password.start();
                masked.replace_range(start..start + password.len(), &"*".repeat(password.len()));
            }
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_loses_its_password_however_it_is_written() {
        for text in [
            r#"url = "postgresql://me:secret@host/db?password=secret""#,
            r#"url = "postgresql://me@corp:a@secret@host/db""#,
            r#"url = "user=me password = 'a secret'""#,
            r#"url = "user=me password='a\\'secret'""#,
            r#"url = "user=me password=a&secret""#,
            "url = 'user=me password='secret''",
            "url = \"\"\"\nuser=me\npassword=secret\"\"\"",
            "url = “password=secret”",
            r#"uri = "postgres://me:secret@host""#,
            r#"uri = "password=secret host=h""#,
            r#"path = "s3://id:secret@lake/*.csv""#,
            r#"path = "az://lake/a.csv?sv=1&sig=secret""#,
            r#"table = "t" # was host=h password=secret"#,
        ] {
            let masked = masked(text);
            assert!(!masked.contains("secret"), "{masked}");
            assert_eq!(masked.len(), text.len());
        }
    }

    #[test]
    fn a_formula_stays_as_it_is() {
        for text in [
            r#"filter = "password = 'none' AND user = 'x'""#,
            r#"rules = { has_password = "password='x'", link = "'https://shop:8080/?to=a@b'" }"#,
            r#"s = { url = "${URL}", query = "SELECT * FROM t WHERE password = 'x'" }"#,
        ] {
            assert_eq!(masked(text), text);
        }
    }
}
