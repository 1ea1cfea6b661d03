//! A PostgreSQL of a test's own, which it may stop.

use super::{Process, eventually, free_port, installed};
use std::{
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Command, Stdio},
};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    process: Option<Process>,
    folder: tempfile::TempDir,
    port: u16,
}

impl Postgres {
    pub async fn new() -> Self {
        let mut postgres = Self { process: None, folder: tempfile::tempdir().unwrap(), port: free_port() };
        // PostgreSQL refuses to run as root.
        if postgres.folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(postgres.folder.path(), Some(NOBODY), None).unwrap();
        }
        assert!(
            postgres
                .command("initdb")
                .args(["-U", "postgres", "--no-sync", "-E", "UTF8", "--locale=C"])
                .status()
                .unwrap()
                .success()
        );
        postgres.start().await;
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub async fn start(&mut self) {
        self.process = Some(Process::spawn(self.command("postgres").args(["-h", "127.0.0.1", "-k", ""])));
        let ready = async || self.command("pg_isready").args(["-h", "127.0.0.1"]).status().unwrap().success();
        eventually("PostgreSQL starts", ready).await;
    }

    /// As in a crash.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.0.wait().unwrap();
        }
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, folder) =
            (Command::new(format!("{}/{program}", installed("TEST_POSTGRES_BIN"))), self.folder.path());
        command.uid(folder.metadata().unwrap().uid()).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
        command.env("PGDATA", folder).env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
