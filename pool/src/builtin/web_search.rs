//! The top results of a web search, as their titles and snippets. No page is fetched.

use crate::tool::{Context, Found, RESULTS, Run, Searcher, Tool, WebService, answer_from_search, read_settings};
use atlas_router_core::{Failure, Reply, text::shorten};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use std::{path::Path, sync::Arc};

/// At the start of a word, these tell SearXNG to use another engine, language or timeout, or to redirect.
const SEARXNG_COMMANDS: [char; 4] = ['!', '?', ':', '<'];
/// Browsers take about this much.
const MAX_URL_BYTES: usize = 2000;
const TITLE_BYTES: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    provider: Provider,
    url: Option<String>,
    api_key_env: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    Searxng,
    Brave,
    Tavily,
}

struct WebSearch {
    provider: Provider,
    service: WebService,
}

#[derive(Deserialize)]
struct Page {
    results: Option<Vec<Hit>>,
    /// Brave has its results in here, and leaves it out if there are none.
    web: Option<Box<Page>>,
    /// Brave says here whether this is a search or an error.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// SearXNG lists here the engines that failed, and answers 200 even if all did.
    unresponsive_engines: Option<Vec<IgnoredAny>>,
}

impl Page {
    /// An outage must not pass for a search that found nothing, which would be billed and graded.
    fn into_hits(self) -> Result<Vec<Hit>, String> {
        let failed_engines = self.unresponsive_engines.map_or(0, |engines| engines.len());
        let is_search = self.kind.is_some_and(|kind| kind == "search");
        match self.web.and_then(|web| web.results).or(self.results) {
            Some(hits) if hits.is_empty() && failed_engines > 0 => {
                Err(format!("has no results, and {failed_engines} of its engines failed: see its /stats page"))
            }
            Some(hits) => Ok(hits),
            None if is_search => Ok(Vec::new()),
            None => Err("answers with something other than the results of a search".into()),
        }
    }
}

#[derive(Deserialize)]
struct Hit {
    title: Option<String>,
    url: Option<String>,
    #[serde(alias = "description")]
    content: Option<String>,
}

pub(super) fn build(settings: toml::Table, _folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let Settings { provider, url, api_key_env } = read_settings(settings)?;
    let (name, usual_url, path, usual_variable) = match provider {
        Provider::Searxng => ("SearXNG", None, "/search", None),
        Provider::Brave => ("Brave", Some("https://api.search.brave.com"), "/res/v1/web/search", Some("BRAVE_API_KEY")),
        Provider::Tavily => ("Tavily", Some("https://api.tavily.com"), "/search", Some("TAVILY_API_KEY")),
    };
    let url = url.as_deref().or(usual_url).ok_or("searxng needs a url, such as http://localhost:8888")?;
    let mut service = WebService::new(name, url, api_key_env.or(usual_variable.map(String::from)))?;
    let given_path = service.url.path().trim_end_matches('/').to_owned();
    if !given_path.ends_with("/search") {
        service.url.set_path(&(given_path + path));
    }
    Ok(Arc::new(WebSearch { provider, service }))
}

impl WebSearch {
    fn request(&self, query: &str) -> Result<RequestBuilder, Failure> {
        let mut url = self.service.url.clone();
        let request = match self.provider {
            Provider::Searxng => {
                let words: Vec<&str> =
                    query.split_whitespace().map(|word| word.trim_start_matches(SEARXNG_COMMANDS)).collect();
                url.query_pairs_mut().append_pair("q", &words.join(" ")).append_pair("format", "json");
                self.service.request(Method::GET, url)?
            }
            Provider::Brave => {
                let count = RESULTS.to_string();
                url.query_pairs_mut().extend_pairs([("q", query), ("count", &count), ("text_decorations", "false")]);
                self.service.request(Method::GET, url)?
            }
            Provider::Tavily => {
                self.service.request(Method::POST, url)?.json(&json!({"query": query, "max_results": RESULTS}))
            }
        };
        Ok(match self.service.key()? {
            Some(key) if self.provider == Provider::Brave => request.header("x-subscription-token", key),
            Some(key) => request.bearer_auth(key),
            None => request,
        })
    }

    fn meaning(&self, status: u16) -> Option<&'static str> {
        match (self.provider, status) {
            (Provider::Searxng, 403) => Some("add json to search.formats in its settings.yml"),
            (Provider::Brave, 422) => Some("it does not take the key, or the query"),
            (Provider::Brave, 402) | (Provider::Tavily, 432 | 433) => Some("the plan's limit is reached"),
            _ => None,
        }
    }
}

#[async_trait::async_trait]
impl Searcher for WebSearch {
    fn subject(&self) -> &'static str {
        "the web"
    }

    async fn search(&self, query: &str, _context: Context<'_>) -> Result<Vec<Found>, Failure> {
        let page: Page = self.service.send(self.request(query)?, |status| self.meaning(status)).await?;
        let hits = page.into_hits().map_err(|cause| self.service.down(&cause))?;
        // A caller may show a source as a link.
        let is_link =
            |url: &String| url.len() <= MAX_URL_BYTES && (url.starts_with("https://") || url.starts_with("http://"));
        let found = |hit: Hit| {
            let title = shorten(&hit.title.unwrap_or_default(), TITLE_BYTES);
            Some(Found { title, url: hit.url.filter(is_link)?, text: hit.content.unwrap_or_default() })
        };
        Ok(hits.into_iter().filter_map(found).take(RESULTS).collect())
    }
}

#[async_trait::async_trait]
impl Tool for WebSearch {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        answer_from_search(run, self).await
    }

    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        self.service.key().map(drop)
    }

    async fn try_out(&self, context: Context<'_>) -> Result<String, Failure> {
        Ok(format!("{} results", self.search("weather", context).await?.len()))
    }
}
