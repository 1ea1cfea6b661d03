fn main() -> std::process::ExitCode {
    atlas_router::cli::main()
}
