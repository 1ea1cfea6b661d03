//! Another process, and what it uses.

use std::{
    fs,
    process::{Child, Command},
};

/// Is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.0.id())).status().unwrap().success());
    }

    /// `field` is VmRSS for now, or VmHWM for the peak.
    pub fn megabytes(&self, field: &str) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        let line = status.lines().find(|line| line.starts_with(field))?;
        let kibibytes: f64 = line.split_whitespace().nth(1)?.parse().ok()?;
        Some(kibibytes * 1024.0 / 1e6)
    }

    pub fn children(&self) -> usize {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0.id())).unwrap();
        let of_each = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
        of_each.map(|ids| ids.split_whitespace().count()).sum()
    }

    /// Those that are open stay open.
    #[cfg(target_os = "linux")]
    pub fn limit_descriptors(&self, most: u64) {
        let limit = libc::rlimit { rlim_cur: most, rlim_max: 1000 };
        // SAFETY: the one pointer that is given is to a live value.
        assert_eq!(unsafe { libc::prlimit(self.0.id() as _, libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) }, 0);
    }

    /// Whether it ended well.
    pub async fn ended(&mut self) -> bool {
        super::eventually("the process ends", async || self.0.try_wait().unwrap().is_some()).await;
        self.0.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
