//! The command line: the list of commands, and the options that they all take.
//!
//! Each command's own arguments are in its file under `commands`. There and here, a doc comment on
//! an item that derives one of clap's traits is help text that users see.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::bridge::Bridge;
use crate::commands::{
    check, compare, completions, delete, docs, errors, eval, explain, export, functions, infer,
    init, lineage, requests, rollback, run, show, test, trace, vacuum, withdraw,
};

/// Loads files through rule groups into Delta Lake stores, as SAP BW's transformations do.
#[derive(Parser)]
#[command(name = "rulefold", version, max_term_width = 120)]
#[command(
    after_help = "Start with:\n  rulefold init shop\n  rulefold -C shop run\n\n\
    Exit status: 0 done, 1 a load, test or comparison failed, 2 a wrong definition or call, 130 interrupted."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write an example project, with data and scenarios, that runs as it is
    #[command(
        after_help = "Examples:\n  rulefold init shop\n  rulefold init --example close books"
    )]
    Init(init::Init),
    /// Print a project that loads this file as it is
    #[command(after_help = "Example:\n  rulefold infer data/orders.csv > rulefold.toml")]
    Infer(infer::Infer),
    /// Report every error and warning in the project, without reading any data
    #[command(after_help = "Example:\n  rulefold check --strict")]
    Check(check::Check),
    /// Run transformations, enrichments and publications in dependency order
    #[command(after_help = "Examples:\n  rulefold run\n  rulefold run +load_sales --dry-run")]
    Run(run::Run),
    /// Print a source, a view or a store
    #[command(after_help = "Example:\n  rulefold show sales --where \"month = 202401\" --limit 10")]
    Show(show::Show),
    /// Write a source, a view or a store to CSV, Parquet, xlsx or JSON Lines
    #[command(
        after_help = "Examples:\n  rulefold export sales january.xlsx --where \"month = 202401\"\n  rulefold export sales months.xlsx --pivot month --by region"
    )]
    Export(export::Export),
    /// Print each load's last request, what waits for it and its error stack
    #[command(
        after_help = "The exit status is 1 if anything has failed or is stacked.\n\nExample:\n  rulefold status"
    )]
    Status,
    /// List every request with its counts
    #[command(
        after_help = "Examples:\n  rulefold requests --format json\n  rulefold requests --where \"status = 'failed'\" --limit 5"
    )]
    Requests(requests::Requests),
    /// Return a store to its state before a request
    #[command(after_help = "Example:\n  rulefold rollback 7 --cascade")]
    Rollback(rollback::Rollback),
    /// Take a request's deliveries out of its store, and keep all later ones
    #[command(
        after_help = "The next `run` takes the changes downstream.\n\nExample:\n  rulefold withdraw 7"
    )]
    Withdraw(withdraw::Withdraw),
    /// Delete the rows of a store that meet a condition, as a request
    #[command(
        after_help = "The next `run` takes the changes downstream.\n\nExample:\n  rulefold delete sales --where \"month = 202401\""
    )]
    Delete(delete::Delete),
    /// Print, export, retry or discard a transformation's error stack
    #[command(
        after_help = "Examples:\n  rulefold errors load_sales --export bad.csv\n  rulefold errors load_sales --retry bad.csv"
    )]
    Errors(errors::Errors),
    /// Free the files that only older requests need
    #[command(after_help = "Example:\n  rulefold vacuum --keep 30")]
    Vacuum(vacuum::Vacuum),
    /// Replay test scenarios, each in a scratch warehouse
    #[command(after_help = "Example:\n  rulefold test tests/split.test.toml")]
    Test(test::Test),
    /// Follow source records through every routine and rule, writing nothing
    #[command(
        after_help = "Examples:\n  rulefold trace load_sales --line 2\n  rulefold trace load_sales --target \"region = 'NORTH'\""
    )]
    Trace(trace::Trace),
    /// Reconcile a store with another system's export
    #[command(after_help = "Example:\n  rulefold compare sales from_bw.csv --tolerance 0.01")]
    Compare(compare::Compare),
    /// Print the fields that a field comes from, through every layer
    #[command(
        after_help = "Examples:\n  rulefold lineage sales.revenue\n  rulefold lineage sale_file.price --downstream"
    )]
    Lineage(lineage::Lineage),
    /// Write the project as one web page, with a diagram of each rule group
    #[command(after_help = "Example:\n  rulefold docs site")]
    Docs(docs::Docs),
    /// Print a transformation's resolved rules, or a view's steps as they run
    #[command(after_help = "Example:\n  rulefold explain load_sales")]
    Explain(explain::Explain),
    /// Print the value of a formula
    #[command(after_help = "Example:\n  rulefold eval \"ROUND(19.99 * 0.6, 2)\"")]
    Eval(eval::Eval),
    /// Print the function reference
    #[command(after_help = "Example:\n  rulefold functions to_date")]
    Functions(functions::Functions),
    /// Print the JSON Schema of the project file, for editors
    #[command(after_help = "Example:\n  rulefold schema > rulefold.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(rulefold completions bash)")]
    Completions(completions::Completions),
    #[command(subcommand, hide = true)]
    Bridge(Bridge),
}

impl Command {
    /// Whether it has something to clean up, so that Ctrl-C must ask it to end.
    pub fn ends_itself_on_interrupt(&self) -> bool {
        matches!(
            self,
            Command::Run(_)
                | Command::Export(_)
                | Command::Rollback(_)
                | Command::Withdraw(_)
                | Command::Delete(_)
                | Command::Errors(_)
                | Command::Vacuum(_)
                | Command::Test(_)
                | Command::Bridge(Bridge::Drive(_))
        )
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// Work in this folder: the project is there, and other paths start there
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub folder: Option<PathBuf>,
    /// Keep the stores in this folder, or at an address such as s3://bucket/warehouse
    #[arg(long, value_name = "DIR", global = true)]
    pub warehouse: Option<PathBuf>,
    /// Set a parameter
    #[arg(long, value_name = "NAME=VALUE", global = true, value_parser = parse_assignment)]
    pub set: Vec<Assignment>,
    /// Read a source from this file or glob
    #[arg(long, value_name = "NAME=PATH", global = true, value_parser = parse_assignment)]
    pub source: Vec<Assignment>,
    /// The date that TODAY() gives
    #[arg(long, value_name = "DATE", global = true)]
    pub today: Option<String>,
    /// How many threads to use [default: one for each processor]
    #[arg(long, value_name = "N", global = true, value_parser = value_parser!(u64).range(1..=1024))]
    pub threads: Option<u64>,
    /// The most records to work on at once. It never changes a result
    #[arg(long, value_name = "RECORDS", global = true, value_parser = value_parser!(u64).range(1..))]
    pub package_size: Option<u64>,
    /// The memory to keep to, such as 2GB; more goes to TMPDIR [default: half of what the machine or container allows]
    #[arg(long, value_name = "SIZE", global = true, value_parser = parse_size)]
    pub memory: Option<usize>,
    /// How to print results [default: table on a terminal, csv elsewhere]
    #[arg(long, global = true)]
    pub format: Option<Format>,
}

/// An argument of the form `NAME=VALUE`.
#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub value: String,
}

fn parse_assignment(text: &str) -> Result<Assignment, &'static str> {
    let (name, value) = text
        .split_once('=')
        .ok_or("it needs a name, `=` and a value")?;
    Ok(Assignment {
        name: name.trim().into(),
        value: value.into(),
    })
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    match text.parse() {
        Ok(ByteSize(bytes)) if bytes > 0 => Ok(saturating_usize(bytes)),
        _ => Err("it must be a size such as 512MB or 2GB"),
    }
}

/// A limit that is too large for this machine's addresses is the same as no limit.
pub fn saturating_usize(limit: u64) -> usize {
    limit.try_into().unwrap_or(usize::MAX)
}
