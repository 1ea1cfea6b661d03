//! The environment variables of the hub's own clients, read as they read them.

use atlas_router_core::answer::pattern;
use regex::{Captures, Regex};
use std::{env, fs, path::PathBuf, sync::LazyLock, time::Duration};

const HUB: &str = "https://huggingface.co";
/// For each read, and not for a whole download. A mirror may be silent while it fetches a large file itself.
const TIMEOUT_SECONDS: u32 = 300;
/// A flag with any other value is off.
const TRUE_WORDS: [&str; 4] = ["1", "on", "true", "yes"];

pub(super) struct Settings {
    pub endpoint: String,
    pub cache: Option<PathBuf>,
    pub is_offline: bool,
    /// A gated model needs the token that the user has logged in with.
    pub token: Option<String>,
    pub look_up_timeout: Duration,
    pub download_timeout: Duration,
    pub shows_progress: bool,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self::read(&Variables(&|name| env::var(name).ok()))
    }

    fn read(variables: &Variables) -> Self {
        let user_cache = variables.path(&["XDG_CACHE_HOME"]).or_else(|| Some(variables.home()?.join(".cache")));
        let home = variables.path(&["HF_HOME"]).or(user_cache.map(|cache| cache.join("huggingface")));
        let in_home = |name: &str| home.as_ref().map(|home| home.join(name));
        let token_file = variables.path(&["HF_TOKEN_PATH"]).or(in_home("token"));
        let stored_token = || Some(fs::read_to_string(token_file?).ok()?.trim().to_owned());
        let token = variables.first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored_token);
        Self {
            endpoint: variables.first(&["HF_ENDPOINT"]).unwrap_or(HUB.into()),
            cache: variables.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or(in_home("hub")),
            is_offline: variables.is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            token: token.filter(|token| !token.is_empty() && !variables.is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])),
            look_up_timeout: variables.timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: variables.timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
            shows_progress: !variables.is_on(&["HF_HUB_DISABLE_PROGRESS_BARS"]),
        }
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// The first that is set and not blank. The later names are older ones for the same setting.
    fn first(&self, names: &[&str]) -> Option<String> {
        let values = names.iter().filter_map(|name| self.0(name));
        values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
    }

    fn is_on(&self, names: &[&str]) -> bool {
        self.first(names).is_some_and(|value| TRUE_WORDS.contains(&value.to_lowercase().as_str()))
    }

    fn timeout(&self, name: &str) -> Duration {
        let seconds = self.first(&[name]).and_then(|seconds| seconds.parse().ok()).filter(|seconds| *seconds > 0);
        Duration::from_secs(seconds.unwrap_or(TIMEOUT_SECONDS).into())
    }

    fn home(&self) -> Option<PathBuf> {
        self.first(&["HOME"]).map(PathBuf::from).or_else(env::home_dir)
    }

    /// With `~` and `$VAR` filled in, since no shell has done so for a value from a unit file or a manifest.
    fn path(&self, names: &[&str]) -> Option<PathBuf> {
        static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$(?:\{(\w+)\}|(\w+))"));
        let fill = |found: &Captures| {
            let (whole, [name]) = found.extract();
            self.0(name).unwrap_or(whole.into())
        };
        let path = PathBuf::from(VARIABLE.replace_all(&self.first(names)?, fill).into_owned());
        match path.strip_prefix("~") {
            Ok(rest) => Some(self.home()?.join(rest)),
            Err(_) => Some(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `words` are like `A=1 B=2`.
    fn settings(words: &str) -> Settings {
        let pairs = || words.split(' ').chain(["HOME=/me"]).filter_map(|word| word.split_once('='));
        Settings::read(&Variables(&|name| pairs().find(|(key, _)| *key == name).map(|(_, value)| value.into())))
    }

    #[test]
    fn the_cache_is_where_the_hubs_clients_have_it() {
        for (words, cache) in [
            ("HF_HOME=", "/me/.cache/huggingface/hub"),
            ("XDG_CACHE_HOME=/x", "/x/huggingface/hub"),
            ("XDG_CACHE_HOME=/x HF_HOME=~/h", "/me/h/hub"),
            ("HF_HOME=/h HUGGINGFACE_HUB_CACHE=/old", "/old"),
            ("HUGGINGFACE_HUB_CACHE=/old HF_HUB_CACHE=$DISK/${USER}/$NONE DISK=/d USER=u", "/d/u/$NONE"),
        ] {
            assert_eq!(settings(words).cache, Some(cache.into()), "{words}");
        }
    }

    #[test]
    fn only_a_true_word_turns_a_flag_on() {
        let words = ["HF_HUB_OFFLINE=1", "HF_HUB_OFFLINE=True", "TRANSFORMERS_OFFLINE=ON", "HF_HUB_OFFLINE=0", ""];
        assert_eq!(words.map(|words| settings(words).is_offline), [true, true, true, false, false]);
    }

    #[test]
    fn the_token_is_from_a_variable_or_else_a_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), "stored\n").unwrap();
        fs::write(folder.path().join("other"), "named").unwrap();
        for (words, token) in [
            ("HF_TOKEN=", Some("stored")),
            ("HF_TOKEN_PATH=$HF_HOME/other", Some("named")),
            ("HUGGING_FACE_HUB_TOKEN=old", Some("old")),
            ("HUGGING_FACE_HUB_TOKEN=old HF_TOKEN=new HF_HUB_DISABLE_IMPLICIT_TOKEN=0", Some("new")),
            ("HF_TOKEN=new HF_HUB_DISABLE_IMPLICIT_TOKEN=yes", None),
        ] {
            let words = format!("{words} HF_HOME={}", folder.path().display());
            assert_eq!(settings(&words).token.as_deref(), token, "{words}");
        }
    }
}
