//! The `volfilter` command. It lives in the library, so that the Python package can run it too.

fn main() -> std::process::ExitCode {
    volfilter::internal::cli::main(&Vec::from_iter(std::env::args_os())).into()
}
