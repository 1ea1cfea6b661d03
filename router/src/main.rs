use std::{env, num::NonZero, process::ExitCode, thread};

const THREADS: &str = "RAYON_NUM_THREADS";

fn main() -> ExitCode {
    // Without this, candle reads /proc/cpuinfo for every matrix product.
    if env::var_os(THREADS).is_none() {
        // SAFETY: no other thread has started.
        unsafe { env::set_var(THREADS, thread::available_parallelism().map_or(1, NonZero::get).to_string()) };
    }
    atlas_router::cli::main()
}
