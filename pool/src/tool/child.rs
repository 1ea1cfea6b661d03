//! A program of the machine's that reads a file which anyone may have made.

use std::{env, io, process::Stdio, time::Duration};
use tokio::process::Command;

/// It sees `PATH` and `variables` alone, since the environment may hold keys. Its complaints may quote the file, and
/// are dropped. `processor_time` ends one that outlives the router.
pub(crate) fn limited_command(
    program: &str,
    variables: &[&str],
    memory_bytes: u64,
    processor_time: Duration,
) -> Command {
    let mut command = Command::new(program);
    let shown = ["PATH"].iter().chain(variables).filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(shown).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let limits =
        [(libc::RLIMIT_AS, memory_bytes), (libc::RLIMIT_CPU, processor_time.as_secs()), (libc::RLIMIT_CORE, 0)];
    let set_limits = move || -> io::Result<()> {
        for (resource, most) in limits {
            // SAFETY: the pointer is to a live value. The call fails only where a lower limit holds already, or
            // where the system has no such limit, and the program is still wanted in both cases.
            unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) };
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls.
    unsafe { command.pre_exec(set_limits) };
    command
}
