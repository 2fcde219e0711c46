//! The `ipuscope` program.

fn main() -> std::process::ExitCode {
    ipuscope::cli::main()
}
