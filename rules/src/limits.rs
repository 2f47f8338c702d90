//! The limits that the manual promises. Input past one is refused by name.

/// The most bytes in a record, a text value or a project file.
pub const BYTES: usize = 16 << 20;
pub const COLUMNS: usize = 10_000;
pub const RULE_GROUPS: usize = 1_000;
/// The most operations of a view, with those of the views that it reads.
pub const VIEW_STEPS: usize = 10_000;
pub const NESTING: usize = 200;
/// The most turns of all loops together, for one source record.
pub const LOOP_TURNS: u64 = 1_000_000;
/// How much of a routine's own message is shown.
pub const MESSAGE_BYTES: usize = 2_000;
