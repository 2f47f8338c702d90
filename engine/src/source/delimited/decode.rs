//! Turns a file in a named encoding into a temporary one in UTF-8, which can then be read in parallel.

use std::io::{BufRead, BufReader, Write};

use encoding_rs::{DecoderResult, Encoding};
use rulefold_rules::model::Delimited;
use tempfile::{NamedTempFile, TempPath};

use super::grid::count_lines;
use crate::error::{Error, Result};
use crate::source::SourceFile;

/// The declared encoding, unless it is UTF-8. The error is for a name that no encoding has.
pub(crate) fn encoding(settings: &Delimited) -> Result<Option<&'static Encoding>, String> {
    let Some(name) = &settings.encoding else { return Ok(None) };
    let squeezed = name.text.replace(['-', '_'], "");
    let found =
        [&name.text, &squeezed].into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    Ok(Some(found.ok_or_else(|| format!("there is no encoding `{name}`"))?).filter(|&it| it != encoding_rs::UTF_8))
}

/// The decoder is strict, because a replaced byte could merge two keys.
pub(super) fn decode(file: &SourceFile, encoding: &'static Encoding) -> Result<TempPath> {
    let unwritable = |cause| Error::failed(format!("cannot write a decoded copy of {}: {cause}", file.name));
    let mut reader =
        BufReader::with_capacity(1 << 16, std::fs::File::open(&file.path).map_err(Error::on("read", &file.path))?);
    let (mut copy, mut decoder) = (NamedTempFile::new().map_err(unwritable)?, encoding.new_decoder());
    let (mut text, mut line) = (String::with_capacity(1 << 18), 1);
    loop {
        let bytes = reader.fill_buf().map_err(Error::on("read", &file.path))?;
        let (is_last, follows_return) = (bytes.is_empty(), text.ends_with('\r'));
        text.clear();
        let (result, used) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
        reader.consume(used);
        line += u64::from(count_lines(text.as_bytes())) - u64::from(follows_return && text.starts_with('\n'));
        copy.write_all(text.as_bytes()).map_err(unwritable)?;
        match result {
            DecoderResult::Malformed(..) => {
                let (name, encoding) = (&file.name, encoding.name());
                return Err(Error::failed(format!(
                    "{name}, line {line}: these bytes are not {encoding}; check `encoding`"
                )));
            }
            DecoderResult::InputEmpty if is_last => return Ok(copy.into_temp_path()),
            _ => {}
        }
    }
}
