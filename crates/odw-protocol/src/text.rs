//! Showing other people's text without letting it act.

/// `text` with every control, line-breaking and direction-changing character written out as `\u{..}`, so that it
/// cannot move a cursor, forge a line or reorder a price.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) { shown.extend(c.escape_unicode()) } else { shown.push(c) }
    }
    shown
}

/// The start of `text`, made [`inert`].
pub fn excerpt(text: &str, max_chars: usize) -> String {
    inert(&text.chars().take(max_chars).collect::<String>())
}

/// Whether a terminal or a page would obey `c` instead of showing it.
pub fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A file's text without the byte order mark that some editors put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// A time in UTC, such as `2027-01-02 10:02:11Z`.
pub fn utc(at: crate::Millis) -> String {
    let at = i64::try_from(at).ok().and_then(|at| jiff::Timestamp::from_millisecond(at).ok());
    at.map_or("an impossible time".into(), |at| at.strftime("%Y-%m-%d %H:%M:%SZ").to_string())
}
