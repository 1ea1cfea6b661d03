//! Confines a child process: Landlock for files, seccomp for system calls, and resource limits.

use super::{
    installation::Installation,
    limits::{MAX_MEMORY_BYTES, MAX_SCRATCH_BYTES, TIME_LIMIT},
};
use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::{collections::BTreeMap, error::Error, io, path::Path};

/// The router ends a program long before this. It stops one that the router has lost sight of.
const MAX_CPU_SECONDS: u64 = 6 * TIME_LIMIT.as_secs();
/// The interpreter itself needs a handful.
const MAX_DESCRIPTORS: u64 = 32;
/// Busy programs yield to the router's own threads.
const NICENESS: i32 = 10;

/// Makes `command` confine itself before it runs. Starting it fails if the kernel cannot enforce that.
pub(super) fn confine(
    command: &mut tokio::process::Command,
    python: &Installation,
    scratch: &Path,
) -> Result<(), Box<dyn Error>> {
    let abi = ABI::V5;
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let write = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::MakeReg | AccessFs::RemoveFile;
    let files = Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(&python.readable, read))?
        .add_rules(path_beneath_rules(&python.runnable, AccessFs::ReadFile | AccessFs::Execute))?
        .add_rules(path_beneath_rules(["/dev/null"], AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([scratch], read | write))?;
    let mut files = Some(files);
    let calls = allowed_calls()?;
    let limits = [
        (libc::RLIMIT_AS, MAX_MEMORY_BYTES),
        (libc::RLIMIT_CPU, MAX_CPU_SECONDS),
        (libc::RLIMIT_FSIZE, MAX_SCRATCH_BYTES),
        (libc::RLIMIT_NOFILE, MAX_DESCRIPTORS),
        (libc::RLIMIT_CORE, 0),
    ];
    let enter = move || {
        let unsupported = || io::Error::from_raw_os_error(libc::ENOSYS);
        match files.take().map(|files| files.restrict_self()) {
            Some(Ok(status)) if status.ruleset != RulesetStatus::NotEnforced => {}
            _ => return Err(unsupported()),
        }
        for (resource, limit) in limits {
            // SAFETY: the pointer is to a live value.
            if unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::nice(NICENESS);
        }
        seccompiler::apply_filter(&calls).map_err(|_| unsupported())
    };
    // SAFETY: between fork and exec the closure only makes system calls, on values built beforehand.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// What an interpreter needs to compute. Sockets, processes, threads, signals to others and changes to a file's
/// owner, mode or times are not among them.
fn allowed_calls() -> Result<BpfProgram, Box<dyn Error>> {
    use libc::*;
    #[rustfmt::skip]
    let plain = [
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
    let plain = [
        &plain[..],
        &[SYS_arch_prctl, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_unlink, SYS_rename, SYS_dup2],
    ]
    .concat();
    let mut rules: BTreeMap<_, _> = plain.iter().map(|call| (*call, Vec::new())).collect();

    let when = |argument, mask: u64, value: u64| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Qword,
            SeccompCmpOp::MaskedEq(mask),
            value,
        )?])
    };
    let one_of = |values: &[u64]| values.iter().map(|value| when(1, u32::MAX.into(), *value)).collect::<Result<_, _>>();
    rules.insert(SYS_fcntl, one_of(&[F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC].map(|command| command as u64))?);
    rules.insert(SYS_ioctl, one_of(&[FIOCLEX, FIONCLEX, TCGETS].map(|request| request as _))?);
    // Limits may be read and not set.
    rules.insert(SYS_prlimit64, vec![when(2, u64::MAX, 0)?]);
    // Before its third version, Landlock lets a read-only open truncate a file.
    let mode = O_ACCMODE as u64;
    rules.insert(
        SYS_openat,
        vec![when(2, O_TRUNC as u64, 0)?, when(2, mode, O_WRONLY as u64)?, when(2, mode, O_RDWR as u64)?],
    );

    let denied = SeccompAction::Errno(EPERM as u32);
    Ok(SeccompFilter::new(rules, denied, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
