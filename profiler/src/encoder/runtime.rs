//! ONNX Runtime: the one that the user names, the system's, or its makers' pinned build.

use super::backend::BackendError;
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

/// The environment variable in which a user names the library.
const VARIABLE: &str = "ORT_DYLIB_PATH";
/// Later builds send telemetry unless told not to.
const VERSION: &str = "1.24.4";

/// The pinned build for one platform.
struct Build {
    /// How the library's name ends within the wheel.
    suffix: &'static str,
    /// Of the wheel.
    sha256: &'static str,
}

/// Starts the runtime on the first call that succeeds, and shares it from then on.
pub(super) fn environment() -> Result<Environment, BackendError> {
    static STARTED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*started {
        return Ok(environment.clone());
    }
    let environment = start()?;
    *started = Some(environment.clone());
    Ok(environment)
}

fn start() -> Result<Environment, BackendError> {
    let name = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    let builder = if let Some(path) = env::var_os(VARIABLE) {
        ort::init_from(path).map_err(|error| format!("{VARIABLE}: {error}"))?
    } else if let Ok(from_system) = ort::init_from(&name) {
        from_system
    } else {
        let library = pinned_library(&name).map_err(|cause| {
            format!("cannot fetch ONNX Runtime ({cause}): install 1.24 or later, and name its library in {VARIABLE}")
        })?;
        ort::init_from(library)?
    };
    Ok(builder.with_telemetry(false).build()?)
}

/// The library from its makers' Python wheel, which is downloaded once and cached.
fn pinned_library(name: &str) -> Result<PathBuf, BackendError> {
    let cache = dirs::cache_dir().ok_or("there is no cache folder")?;
    let folder = cache.join(format!("atlas-router/onnxruntime-{VERSION}"));
    let library = folder.join(name);
    if library.is_file() {
        return Ok(library);
    }
    let build = pinned_build().ok_or("no build is pinned for this platform")?;
    tracing::info!("fetching ONNX Runtime {VERSION}");
    let scratch = tempfile::tempdir()?;
    let wheel = download_wheel(scratch.path())?;
    fs::create_dir_all(&folder)?;
    let member = format!("onnxruntime/capi/libonnxruntime.{}", build.suffix);
    unpack(&wheel, build.sha256, &member, &library)?;
    Ok(library)
}

fn pinned_build() -> Option<Build> {
    match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => Some(Build {
            suffix: "so.1.24.4",
            sha256: "0d640eb9f3782689b55cfa715094474cd5662f2f137be6a6f847a594b6e9705c",
        }),
        ("linux", "aarch64") => Some(Build {
            suffix: "so.1.24.4",
            sha256: "1a5c5a544b22f90859c88617ecb30e161ee3349fcc73878854f43d77f00558b5",
        }),
        ("macos", "aarch64") => Some(Build {
            suffix: "1.24.4.dylib",
            sha256: "cad1c2b3f455c55678ab2a8caa51fb420c25e6e3cf10f4c23653cdabedc8de78",
        }),
        _ => None,
    }
}

/// Into an empty folder. pip finds the wheel on whatever index the machine uses.
fn download_wheel(folder: &Path) -> Result<PathBuf, BackendError> {
    let output = Command::new("python3")
        .args(["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--python-version=3.12", "--retries=1"])
        .arg("--dest")
        .arg(folder)
        .arg(format!("onnxruntime=={VERSION}"))
        .output()?;
    match fs::read_dir(folder)?.next() {
        Some(wheel) if output.status.success() => Ok(wheel?.path()),
        _ => Err("`python3 -m pip download` failed".into()),
    }
}

fn unpack(wheel: &Path, hash: &str, member: &str, library: &Path) -> Result<(), BackendError> {
    let wheel = fs::read(wheel)?;
    if hex::encode(Sha256::digest(&wheel)) != hash {
        return Err("the download does not have the pinned hash".into());
    }
    let mut archive = zip::ZipArchive::new(io::Cursor::new(wheel))?;
    let mut member = archive.by_name(member)?;
    write_atomically(library, |file| {
        io::copy(&mut member, file)?;
        Ok(())
    })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_that_was_cut_off_leaves_no_library() {
        let folder = tempfile::tempdir().unwrap();
        let wheel = folder.path().join("wheel");
        let library = folder.path().join("library");
        fs::write(&wheel, "the first ha").unwrap();
        let error = unpack(&wheel, &hex::encode(Sha256::digest("the first half")), "member", &library).unwrap_err();
        assert!(error.to_string().contains("pinned hash") && !library.exists());
    }
}
