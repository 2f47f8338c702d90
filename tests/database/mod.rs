//! PostgreSQL as a source and as a publication. `.ci/postgres cargo test database -- --ignored` runs these.

#[cfg(unix)]
mod changed_rows;
mod connecting;
mod cursors;
mod feed;
mod history;
mod older_rows;
mod publishing;
mod reloads;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::Sandbox;

fn url() -> String {
    std::env::var("RULEFOLD_TEST_URL").unwrap()
}

#[track_caller]
fn sql(statement: &str) -> String {
    let done = Command::new("psql")
        .args([&url(), "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statement])
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{}",
        String::from_utf8_lossy(&done.stderr)
    );
    String::from_utf8(done.stdout).unwrap()
}

/// With a schema of its own, so that tests can run at once.
fn project(schema: &str, text: &str) -> Sandbox {
    sql(&format!(
        "DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}"
    ));
    Sandbox::new(&text.replace("URL", "url = '${RULEFOLD_TEST_URL}'"))
}

/// Makes a role that may use the schema and create tables in it, and gives its `url`.
fn role(name: &str, schema: &str) -> String {
    sql(&format!(
        "DROP ROLE IF EXISTS {name}; CREATE ROLE {name} LOGIN PASSWORD 'secret'; GRANT ALL ON SCHEMA {schema} TO {name}"
    ));
    url().replace("//rulefold:", &format!("//{name}:"))
}

/// Replaces a text in the project's file.
#[track_caller]
fn edit(sandbox: &Sandbox, old: &str, new: &str) {
    let text = std::fs::read_to_string(sandbox.path("rulefold.toml")).unwrap();
    assert!(text.contains(old), "the project has no {old}");
    sandbox.write("rulefold.toml", text.replace(old, new));
}

/// A store's or a source's rows, with a space between them.
#[track_caller]
fn shown(sandbox: &Sandbox, name: &str) -> String {
    let all = sandbox.ok(&format!("show {name} --format csv"));
    all.lines().skip(1).collect::<Vec<_>>().join(" ")
}

/// A transaction of somebody else's, which stays open until it is told to commit.
struct OpenTransaction {
    psql: Child,
    answers: BufReader<ChildStdout>,
    server_process: String,
}

impl OpenTransaction {
    /// Returns once the statements have run.
    fn begin(statements: &str) -> OpenTransaction {
        let mut psql = Command::new("psql")
            .args([&url(), "-XqAt", "-v", "ON_ERROR_STOP=1"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(psql.stdout.take().unwrap());
        let mut open = OpenTransaction {
            psql,
            answers,
            server_process: String::new(),
        };
        open.server_process = open.ask(&format!("BEGIN; {statements}; SELECT pg_backend_pid()"));
        open
    }

    fn ask(&mut self, statements: &str) -> String {
        writeln!(self.psql.stdin.as_ref().unwrap(), "{statements};").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        assert!(!answer.is_empty(), "`{statements}` has failed");
        answer.trim().into()
    }

    /// Whether another session waits for one of its locks.
    fn blocks_somebody(&self) -> bool {
        let own = &self.server_process;
        sql(&format!(
            "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND {own} = ANY(pg_blocking_pids(pid))"
        )) == "t\n"
    }

    fn commit(mut self) {
        self.ask("COMMIT; SELECT 1");
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        _ = self.psql.wait();
    }
}
