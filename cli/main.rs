//! The `rulefold` command.

mod arguments;
mod bridge;
mod commands;
mod console;
mod export;
mod invocation;
mod output;
mod page;
mod progress;
mod scenario;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Arguments;
use crate::console::Console;

/// A load allocates and frees large buffers all the time, and the system's allocator asks for fresh pages each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Arguments { options, command } = Arguments::parse();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !rulefold_engine::internal::is_panic_contained() {
            report(panic)
        }
    }));
    let mut invocation = invocation::Invocation::new(options, Console::standard());
    if command.ends_itself_on_interrupt() {
        invocation.catch_interrupts();
    }
    ExitCode::from(invocation.execute(&command) as u8)
}
