//! The ways in which common JSON and URL encoders write a value.

use std::fmt::Write;

/// What a JSON encoder escapes beyond what it must.
struct JsonStyle {
    slash: bool,
    non_ascii: bool,
    as_unicode: &'static str,
    upper_hex: bool,
}

const MINIMAL: JsonStyle = JsonStyle { slash: false, non_ascii: false, as_unicode: "", upper_hex: false };

const JSON_STYLES: [JsonStyle; 8] = [
    MINIMAL,
    JsonStyle { slash: true, ..MINIMAL },     // Foundation, org.json
    JsonStyle { non_ascii: true, ..MINIMAL }, // Python
    JsonStyle { non_ascii: true, upper_hex: true, ..MINIMAL }, // Jackson
    JsonStyle { slash: true, non_ascii: true, ..MINIMAL }, // PHP
    JsonStyle { as_unicode: "<>&\u{2028}\u{2029}", ..MINIMAL }, // Go
    JsonStyle { as_unicode: "<>&='\u{2028}\u{2029}", ..MINIMAL }, // Gson
    JsonStyle { as_unicode: "<>&'\"+`", non_ascii: true, upper_hex: true, slash: false }, // .NET
];

/// The punctuation that a URL encoder leaves alone: RFC 3986, Python's `quote`, `encodeURIComponent`,
/// HTML forms, .NET, and a URL's userinfo.
const URL_STYLES: [&str; 6] = ["-_.~", "-_.~/", "-_.~!*'()", "-_.*", "-_.!*()", "-_.~!*'()$&+,%"];

/// `value` as it is, URL-encoded, in a JSON string, and in JSON that is itself in a JSON string.
pub fn spellings(value: &str) -> Vec<String> {
    let mut all = vec![value.to_owned()];
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return all;
    }
    for kept in URL_STYLES {
        for encoded in [percent_encoded(value, kept, true), percent_encoded(value, kept, false)] {
            all.extend([encoded.replace("%20", "+"), encoded]);
        }
    }
    for _depth in 0..2 {
        all.sort_unstable();
        all.dedup();
        let escaped = all.iter().flat_map(|text| JSON_STYLES.iter().map(|style| json_escaped(text, style)));
        all.extend(escaped.collect::<Vec<_>>());
    }
    all.sort_unstable();
    all.dedup();
    all
}

fn percent_encoded(value: &str, kept: &str, upper_hex: bool) -> String {
    let mut out = String::with_capacity(value.len());
    for byte in value.bytes() {
        if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) {
            out.push(byte.into());
        } else {
            let _ = if upper_hex { write!(out, "%{byte:02X}") } else { write!(out, "%{byte:02x}") };
        }
    }
    out
}

fn json_escaped(value: &str, style: &JsonStyle) -> String {
    let mut out = String::with_capacity(value.len());
    for c in value.chars() {
        match c {
            _ if c.is_ascii_alphanumeric() => out.push(c),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            _ if c < ' ' || style.as_unicode.contains(c) || (style.non_ascii && !c.is_ascii()) => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = match style.upper_hex {
                        true => write!(out, "\\u{unit:04X}"),
                        false => write!(out, "\\u{unit:04x}"),
                    };
                }
            }
            '"' | '\\' => out.extend(['\\', c]),
            '/' if style.slash => out.push_str("\\/"),
            _ => out.push(c),
        }
    }
    out
}
