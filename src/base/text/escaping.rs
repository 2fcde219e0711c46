//! Decodes untrusted text, and escapes it for a terminal, JSON or a shell.

use std::borrow::Cow;
use std::path::Path;

/// Whether `character` is a control character, or one that reorders or breaks a line.
pub fn is_terminal_control(character: char) -> bool {
    let is_layout_control = matches!(
        character,
        '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_layout_control
}

/// Replaces the characters that a terminal would interpret with escape sequences such as `\x1b`.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_terminal_control) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if !is_terminal_control(character) {
            escaped.push(character);
        } else if matches!(character, '\n' | '\r' | '\t') {
            escaped.extend(character.escape_default());
        } else if character.is_ascii() {
            escaped += &format!("\\x{:02x}", u32::from(character));
        } else {
            escaped.extend(character.escape_unicode());
        }
    }
    escaped.into()
}

/// Escapes `name` and puts it in single quotes, for use in a message.
pub fn quote(name: &str) -> String {
    format!("'{}'", escape(name))
}

/// Serialises `value` with all terminal controls escaped. JSON requires that only of ASCII ones.
pub fn to_json(value: &(impl serde::Serialize + ?Sized)) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_terminal_control(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Quotes a command-line argument if a shell would interpret any of its characters. Terminal
/// controls are escaped, so that the result is safe to print.
pub fn quote_for_shell(argument: &str) -> String {
    let argument = &*escape(argument);
    let is_literal = |character: char| character.is_alphanumeric() || "/._-,=:".contains(character);
    if argument.chars().all(is_literal) {
        return argument.into();
    }
    shlex::try_quote(argument)
        .unwrap_or(argument.into())
        .into_owned()
}

/// Quotes `path` as one printable word that is not an option. Returns `None` if it ends in a line
/// feed, which a command substitution would remove.
pub fn quote_path_for_shell(path: &Path) -> Option<String> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if bytes.starts_with(b"-") {
        return quote_path_for_shell(&Path::new(".").join(path));
    }
    if let Some(text) = path.to_str()
        && !text.chars().any(is_terminal_control)
    {
        return Some(quote_for_shell(text));
    }
    if bytes.ends_with(b"\n") {
        return None;
    }
    let mut format = String::new();
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            format.push(byte.into());
        } else {
            format += &format!("\\{byte:03o}");
        }
    }
    Some(format!("\"$(printf '{format}')\""))
}

/// Decodes UTF-8. An invalid byte becomes `\xNN`, so that different names stay different.
pub fn decode_name(bytes: &[u8]) -> String {
    let mut name = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        name += chunk.valid();
        for byte in chunk.invalid() {
            name += &format!("\\x{byte:02x}");
        }
    }
    name
}

/// Decodes the contents of a text file: UTF-8, unless a byte-order mark selects UTF-16.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Decodes and escapes `path`.
pub fn format_path(path: &Path) -> String {
    let name = decode_name(path.as_os_str().as_encoded_bytes());
    escape(&name).into_owned()
}

/// Decodes the last component of `path`, without escaping it.
pub fn format_file_name(path: &Path) -> String {
    let file_name = path.file_name().unwrap_or(path.as_os_str());
    decode_name(file_name.as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_are_escaped() {
        assert_eq!(
            escape("a\x1b[2J\n\u{9b}\u{202e}重"),
            "a\\x1b[2J\\n\\u{9b}\\u{202e}重"
        );
        assert_eq!(decode_name(b"a\xffb"), "a\\xffb");
        assert!(!quote_for_shell("a\x1b[2J\n").contains(char::is_control));
    }
}
