//! ONNX Runtime: the one that the user names, the system's, or its makers' pinned build.

use super::LoadError;
use crate::write_atomically;
use ort::environment::Environment;
use sha2::{Digest, Sha256};
use std::{
    env::{self, consts},
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, PoisonError},
};

const VARIABLE: &str = "ORT_DYLIB_PATH";
/// Later builds send telemetry unless told not to.
const VERSION: &str = "1.24.4";

pub(super) fn environment() -> Result<Environment, LoadError> {
    static STARTED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    let environment = started.clone().map_or_else(start, Ok)?;
    Ok(started.insert(environment).clone())
}

fn start() -> Result<Environment, LoadError> {
    let system = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let builder = match env::var_os(VARIABLE) {
        Some(path) => ort::init_from(path).map_err(|error| format!("{VARIABLE}: {error}"))?,
        None => match ort::init_from(&system) {
            Ok(builder) => builder,
            Err(_) => ort::init_from(pinned(&system).map_err(|cause| {
                format!(
                    "cannot fetch ONNX Runtime ({cause}): install 1.24 or later, and name its library in {VARIABLE}"
                )
            })?)?,
        },
    };
    Ok(builder.with_telemetry(false).build()?)
}

/// The library from its makers' Python wheel, which pip finds on whatever index the machine uses.
fn pinned(name: &str) -> Result<PathBuf, LoadError> {
    let folder =
        dirs::cache_dir().ok_or("there is no cache folder")?.join(format!("atlas-router/onnxruntime-{VERSION}"));
    let library = folder.join(name);
    if library.is_file() {
        return Ok(library);
    }
    let (member, hash) = match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => ("so.1.24.4", "0d640eb9f3782689b55cfa715094474cd5662f2f137be6a6f847a594b6e9705c"),
        ("linux", "aarch64") => ("so.1.24.4", "1a5c5a544b22f90859c88617ecb30e161ee3349fcc73878854f43d77f00558b5"),
        ("macos", "aarch64") => ("1.24.4.dylib", "cad1c2b3f455c55678ab2a8caa51fb420c25e6e3cf10f4c23653cdabedc8de78"),
        _ => return Err("no build is pinned for this platform".into()),
    };
    tracing::info!("fetching ONNX Runtime {VERSION}");
    let scratch = tempfile::tempdir()?;
    let pip =
        ["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--retries=1", "--dest"];
    let output =
        Command::new("python3").args(pip).arg(scratch.path()).arg(format!("onnxruntime=={VERSION}")).output()?;
    let wheel = fs::read_dir(scratch.path())?.next().filter(|_| output.status.success());
    let wheel = wheel.ok_or("`python3 -m pip download` failed")??.path();
    fs::create_dir_all(&folder)?;
    unpack(&wheel, hash, &format!("onnxruntime/capi/libonnxruntime.{member}"), &library)?;
    Ok(library)
}

fn unpack(wheel: &Path, hash: &str, member: &str, library: &Path) -> Result<(), LoadError> {
    let wheel = fs::read(wheel)?;
    if hex::encode(Sha256::digest(&wheel)) != hash {
        return Err("the download does not have the pinned hash".into());
    }
    let mut archive = zip::ZipArchive::new(io::Cursor::new(wheel))?;
    let mut member = archive.by_name(member)?;
    Ok(write_atomically(library, |file| io::copy(&mut member, file).map(drop))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_that_was_cut_off_leaves_no_library() {
        let folder = tempfile::tempdir().unwrap();
        let (wheel, library) = (folder.path().join("wheel"), folder.path().join("library"));
        fs::write(&wheel, "the first ha").unwrap();
        let error = unpack(&wheel, &hex::encode(Sha256::digest("the first half")), "member", &library).unwrap_err();
        assert!(error.to_string().contains("pinned hash") && !library.exists());
    }
}
