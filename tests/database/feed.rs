//! A table whose cursor feeds one store.

use super::{project, shown, sql};
use crate::support::Sandbox;

pub const OVERWRITES: &str =
    "kind = 'standard', key = ['id'], fields = { id = 'integer', a = 'integer' }";
pub const SUMS: &str = "kind = 'cube', key = ['id'], fields = { id = 'integer', a = 'integer' }";

/// The table `x (id, a, c)`, whose cursor `c` feeds the store `t` through the load `l`.
pub struct Feed {
    schema: &'static str,
    pub sandbox: Sandbox,
}

impl Feed {
    /// `load` is further keys of the load, each after a comma, and `rest` further lines of the project.
    pub fn new(schema: &'static str, store: &str, load: &str, rest: &str) -> Feed {
        let promise = if store.contains("cube") {
            "append_only = true,"
        } else {
            ""
        };
        let sandbox = project(
            schema,
            &format!(
                "source.s = {{ URL, table = '{schema}.x', cursor = 'c', {promise} fields = {{ id = 'integer', a = 'integer' }} }}\n\
                 store.t = {{ {store} }}\n\
                 transformation.l = {{ source = 's', target = 't'{load} }}\n{rest}"
            ),
        );
        sql(&format!(
            "CREATE TABLE {schema}.x (id int, a numeric, c int)"
        ));
        Feed { schema, sandbox }
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        sql(&format!("SET search_path = {}; {statements}", self.schema));
    }

    #[track_caller]
    pub fn insert(&self, rows: &str) {
        self.sql(&format!("INSERT INTO x VALUES {rows}"));
    }

    #[track_caller]
    pub fn gives(&self, command: &str, rows: &str) {
        self.sandbox.ok(command);
        assert_eq!(shown(&self.sandbox, "t"), rows, "after `{command}`");
    }

    /// Neither a further run nor a rebuild changes these rows.
    #[track_caller]
    pub fn settles_at(&self, rows: &str) {
        for command in ["run", "run --rebuild", "run", "run --rebuild"] {
            self.gives(command, rows);
        }
    }

    #[track_caller]
    pub fn refuses(&self, command: &str, words: &[&str]) {
        let before = shown(&self.sandbox, "t");
        self.sandbox.fails(command, 1, words);
        assert_eq!(shown(&self.sandbox, "t"), before);
    }
}
