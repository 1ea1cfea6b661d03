//! Confines a child process: Landlock for files, seccomp for system calls, and resource limits.

use super::{
    installation::Installation,
    limits::{MAX_MEMORY_BYTES, MAX_SCRATCH_BYTES, TIME_LIMIT},
};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::{collections::BTreeMap, error::Error, io, path::Path};

/// The router ends a program long before this. It stops one that the router has lost sight of.
const MAX_CPU_SECONDS: u64 = 6 * TIME_LIMIT.as_secs();
/// The interpreter itself needs a handful.
const MAX_DESCRIPTORS: u64 = 32;
/// Busy programs yield to the router's own threads.
const NICENESS: i32 = 10;
/// Of `fcntl` and `ioctl`, the position of the argument that says what to do.
const COMMAND_ARGUMENT: u8 = 1;
/// Of `prlimit64`, the position of the pointer to a new limit.
const NEW_LIMIT_ARGUMENT: u8 = 2;
/// Of `openat`, the position of the flags.
const FLAGS_ARGUMENT: u8 = 2;

/// Makes `command` confine itself before it runs. Starting it fails if the kernel cannot enforce that.
pub(super) fn confine(
    command: &mut tokio::process::Command,
    python: &Installation,
    scratch: &Path,
) -> Result<(), Box<dyn Error>> {
    // Enforcing the rules uses them up, and `pre_exec` wants a closure that could run again.
    let mut files = Some(allowed_files(python, scratch)?);
    let calls = allowed_calls()?;
    let enter = move || {
        let files = files.take().ok_or_else(unsupported)?;
        restrict_files(files)?;
        limit_resources()?;
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::nice(NICENESS);
        }
        // Last, because it forbids the calls above.
        seccompiler::apply_filter(&calls).map_err(|_| unsupported())
    };
    // SAFETY: between fork and exec the closure only makes system calls, on values built beforehand.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Runs between fork and exec, so it must not allocate.
fn unsupported() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOSYS)
}

/// Runs between fork and exec, so it must not allocate.
fn restrict_files(files: RulesetCreated) -> io::Result<()> {
    let status = files.restrict_self().map_err(|_| unsupported())?;
    if status.ruleset == RulesetStatus::NotEnforced {
        return Err(unsupported());
    }
    Ok(())
}

/// Runs between fork and exec, so it must not allocate.
fn limit_resources() -> io::Result<()> {
    let limits = [
        (libc::RLIMIT_AS, MAX_MEMORY_BYTES),
        (libc::RLIMIT_CPU, MAX_CPU_SECONDS),
        (libc::RLIMIT_FSIZE, MAX_SCRATCH_BYTES),
        (libc::RLIMIT_NOFILE, MAX_DESCRIPTORS),
        (libc::RLIMIT_CORE, 0),
    ];
    for (resource, most) in limits {
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: the pointer is to a live value.
        if unsafe { libc::setrlimit(resource, &limit) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// The interpreter's own files to read or run, and the scratch folder to write in.
fn allowed_files(python: &Installation, scratch: &Path) -> Result<RulesetCreated, Box<dyn Error>> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let write = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::MakeReg | AccessFs::RemoveFile;
    let files = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V5))?
        .create()?
        .add_rules(path_beneath_rules(&python.readable, read))?
        .add_rules(path_beneath_rules(&python.runnable, AccessFs::ReadFile | AccessFs::Execute))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([scratch], read | write))?;
    Ok(files)
}

/// What an interpreter needs to compute. Sockets, processes, threads, signals to others and changes to a file's
/// owner, mode or times are not among them.
fn allowed_calls() -> Result<BpfProgram, Box<dyn Error>> {
    // A call is allowed if any of its rules holds, or if its list of rules is empty.
    let mut rules = BTreeMap::new();
    for call in unconditional_calls() {
        rules.insert(call, Vec::new());
    }

    let fcntl_commands = [libc::F_GETFD, libc::F_SETFD, libc::F_GETFL, libc::F_DUPFD_CLOEXEC];
    rules.insert(libc::SYS_fcntl, command_is_one_of(&fcntl_commands.map(|command| command as u64))?);
    let ioctl_commands = [libc::FIOCLEX, libc::FIONCLEX, libc::TCGETS];
    rules.insert(libc::SYS_ioctl, command_is_one_of(&ioctl_commands.map(|command| command as _))?);

    // Limits may be read and not set.
    let sets_no_limit = masked_argument_is(NEW_LIMIT_ARGUMENT, u64::MAX, 0)?;
    rules.insert(libc::SYS_prlimit64, vec![sets_no_limit]);

    // Before its third version, Landlock lets a read-only open truncate a file.
    let does_not_truncate = masked_argument_is(FLAGS_ARGUMENT, libc::O_TRUNC as u64, 0)?;
    let is_write_only = masked_argument_is(FLAGS_ARGUMENT, libc::O_ACCMODE as u64, libc::O_WRONLY as u64)?;
    let is_read_write = masked_argument_is(FLAGS_ARGUMENT, libc::O_ACCMODE as u64, libc::O_RDWR as u64)?;
    rules.insert(libc::SYS_openat, vec![does_not_truncate, is_write_only, is_read_write]);

    let denied = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, denied, SeccompAction::Allow, architecture)?;
    Ok(filter.try_into()?)
}

/// Those that are allowed with any arguments.
fn unconditional_calls() -> Vec<libc::c_long> {
    use libc::*;
    #[rustfmt::skip]
    let everywhere = [
        SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_close, SYS_lseek, SYS_fstat,
        SYS_newfstatat, SYS_statx, SYS_getdents64, SYS_getcwd, SYS_readlinkat, SYS_faccessat, SYS_unlinkat, SYS_renameat2,
        SYS_ftruncate, SYS_fsync, SYS_dup, SYS_dup3, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_mremap, SYS_brk,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_futex, SYS_clock_gettime,
        SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_pselect6, SYS_gettimeofday, SYS_getrandom, SYS_getpid,
        SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname, SYS_sysinfo, SYS_sched_getaffinity,
        SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_execve, SYS_exit, SYS_exit_group,
        SYS_restart_syscall, SYS_getrusage, SYS_times, SYS_sched_yield,
    ];
    #[cfg(target_arch = "x86_64")]
    let only_here = [SYS_arch_prctl, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_unlink, SYS_rename, SYS_dup2];
    #[cfg(not(target_arch = "x86_64"))]
    let only_here: [c_long; 0] = [];
    [everywhere.as_slice(), only_here.as_slice()].concat()
}

fn command_is_one_of(commands: &[u64]) -> Result<Vec<SeccompRule>, BackendError> {
    // The kernel reads only the low half of a command.
    let low_half = u64::from(u32::MAX);
    let mut rules = Vec::new();
    for &command in commands {
        rules.push(masked_argument_is(COMMAND_ARGUMENT, low_half, command)?);
    }
    Ok(rules)
}

fn masked_argument_is(argument: u8, mask: u64, value: u64) -> Result<SeccompRule, BackendError> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Qword, SeccompCmpOp::MaskedEq(mask), value)?;
    SeccompRule::new(vec![condition])
}
