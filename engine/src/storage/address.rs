//! Addresses on object storage, such as `s3://bucket/warehouse`.
//!
//! An address travels through the engine as a `Path`, so that the same code joins names to a folder
//! on disk and in a bucket. Only what opens the file asks which of the two it is.

use std::fmt;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use object_store::path::Path as Key;

use crate::error::{Error, Result};

/// A kind of object storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Service {
    S3,
    Azure,
    Google,
}

/// Messages and the warehouse spell an address with the first scheme of its service.
const SCHEMES: [(&str, Service); 4] = [
    ("s3", Service::S3),
    ("s3a", Service::S3),
    ("az", Service::Azure),
    ("gs", Service::Google),
];

/// An object, or the prefix that some objects have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub service: Service,
    pub bucket: String,
    pub key: Key,
}

/// `None` for a path of the file system. A wrong address is the caller's mistake.
pub(crate) fn address_of(path: &Path) -> Result<Option<Address>> {
    Address::of(path).map_err(|why| Error::wrong_call(format!("the path {why}")))
}

impl Address {
    /// `None` for a path of the file system. The error continues a sentence that starts with "the
    /// path". It never repeats the address, which may hold a password.
    pub fn of(path: &Path) -> Result<Option<Address>, String> {
        let text = path.to_string_lossy().replace(MAIN_SEPARATOR, "/");
        let Some((scheme, rest)) = split_scheme(&text) else {
            return Ok(None);
        };
        let known = SCHEMES
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(scheme));
        let Some(&(_, service)) = known else {
            return Err(format!(
                "starts with the unknown scheme `{scheme}://`; an address starts with `s3://`, \
                 `az://` or `gs://`"
            ));
        };
        if has_credentials(rest) {
            let message = "holds credentials or options; give those in environment variables, \
                           such as `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`";
            return Err(message.into());
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        if bucket.is_empty() || !bucket.chars().all(is_in_name) {
            return Err(format!(
                "has no bucket's name after `{scheme}://`; such a name has only letters, digits, \
                 `-`, `.` and `_`"
            ));
        }
        let names: Vec<&str> = key.split('/').filter(|name| !name.is_empty()).collect();
        let key = Key::parse(names.join("/"))
            .map_err(|_| "has `.`, `..` or a control character among its folders".to_string())?;
        Ok(Some(Address {
            service,
            bucket: bucket.into(),
            key,
        }))
    }

    /// Another object in the same bucket.
    pub fn with_key(&self, key: Key) -> Address {
        Address {
            key,
            ..self.clone()
        }
    }

    /// Such as `s3://bucket`.
    pub fn bucket_url(&self) -> String {
        let scheme = match self.service {
            Service::S3 => "s3",
            Service::Azure => "az",
            Service::Google => "gs",
        };
        format!("{scheme}://{}", self.bucket)
    }

    pub fn to_path(&self) -> PathBuf {
        self.to_string().into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.bucket_url())?;
        if self.key.as_ref().is_empty() {
            return Ok(());
        }
        write!(out, "/{}", self.key)
    }
}

/// Whether a path starts with a scheme, known or not. Such a path is never relative.
pub fn is_address(path: &Path) -> bool {
    split_scheme(&path.to_string_lossy()).is_some()
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.trim_start().split_once("://")?;
    let is_in_scheme = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
    // One letter is a drive of Windows.
    let is_scheme = scheme.len() > 1 && scheme.chars().all(is_in_scheme);
    is_scheme.then_some((scheme, rest))
}

/// Whether the text after the scheme has a user before the bucket, or a query such as a signed link
/// has. A `?` alone is a wildcard.
fn has_credentials(text: &str) -> bool {
    let (bucket, _) = text.split_once('/').unwrap_or((text, ""));
    let has_query = text.split('/').any(|name| {
        let after_mark = name.split_once('?').map(|(_, after)| after);
        after_mark.is_some_and(|after| after.contains('='))
    });
    bucket.contains(['@', ':']) || has_query
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(text: &str) -> Result<Option<String>, String> {
        Ok(Address::of(Path::new(text))?.map(|address| address.to_string()))
    }

    #[test]
    fn every_spelling_of_an_address_is_the_same() {
        for text in ["s3://lake/a/b", "S3://lake/a/b/", "s3a://lake//a/b"] {
            assert_eq!(spelt(text), Ok(Some("s3://lake/a/b".into())));
        }
        assert_eq!(spelt("gs://lake/"), Ok(Some("gs://lake".into())));
        let glob = "az://lake/day=2024-0?/part ?.csv";
        assert_eq!(spelt(glob), Ok(Some(glob.into())));
        assert_eq!(spelt("data/s3://x"), Ok(None));
        assert_eq!(spelt("C://data"), Ok(None));
    }

    #[test]
    fn a_refusal_does_not_repeat_a_password() {
        for text in [
            "s3://id:hunter2@lake/a",
            "s3://id:hunter2/more@lake/a",
            "az://lake/a?sv=1&sig=hunter2",
            "ftp://id:hunter2@host/a",
            "s3:///hunter2",
            "s3://lake/../hunter2",
        ] {
            assert!(!spelt(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
