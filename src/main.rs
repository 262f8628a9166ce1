//! The `longshore` executable.

fn main() -> std::process::ExitCode {
    longshore::main()
}
