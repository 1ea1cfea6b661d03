//! The machine's `python3`, and the files that it needs.

use serde::Deserialize;
use std::path::PathBuf;

#[derive(Deserialize)]
pub(super) struct Installation {
    pub executable: PathBuf,
    pub runnable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
}

impl Installation {
    pub async fn find() -> Result<Self, String> {
        let mut locate = tokio::process::Command::new("python3");
        locate.args(["-I", "-S", "-c", include_str!("locate.py")]).kill_on_drop(true);
        let output = locate.output().await.map_err(|error| error.to_string())?;
        serde_json::from_slice(&output.stdout).map_err(|_| "python3 did not report its files".into())
    }
}
