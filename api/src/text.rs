//! Limits on text that is copied into a status from users, webhooks and fence agents.

/// The longest message in a status or a condition, not counting the ellipsis.
pub const MAX_MESSAGE_CHARS: usize = 1024;

/// Returns the first `max_chars` characters of `text`, with an ellipsis if there were more.
pub fn shorten(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars();
    let kept: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() { kept + "…" } else { kept }
}
