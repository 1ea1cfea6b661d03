//! For tools that search. The question is always searched for first, so that any model can use them. One that makes tool
//! calls may then search again in its own words.

use super::{
    converse::{converse, instructed},
    data::{DATA_RULE, quoted, rewrite},
    interface::{Context, Run},
    session::{Output, Session, string_function},
};
use crate::Meter;
use atlas_router_core::{Failure, Function, Part, Prompt, Reply, Role};
use serde_json::Value;

/// As many as the paper's search gives.
pub(crate) const RESULTS: usize = 3;
/// For a whole request. Each may have a price.
const MAX_SEARCHES: u32 = 4;
/// A long paragraph.
const RESULT_BYTES: usize = 2400;
/// Brave and Tavily take 400 characters, and Brave 50 words.
const QUERY_CHARS: usize = 400;
const QUERY_WORDS: usize = 50;
/// A turn with fewer words, such as "and in 2020?", leans on the one before it.
const FEWEST_WORDS_ALONE: usize = 6;
const FUNCTION: &str = "search";

pub(crate) struct Found {
    pub title: String,
    /// An address, or a path within a folder.
    pub url: String,
    pub text: String,
}

#[async_trait::async_trait]
pub(crate) trait Searcher: Sync {
    /// What is searched, as in "Searches ...".
    fn subject(&self) -> &'static str;

    /// The best first, and no more than `RESULTS`. `query` has words, and is within every provider's limits.
    async fn search(&self, query: &str, context: Context<'_>) -> Result<Vec<Found>, Failure>;
}

/// The reply cites all that the model was shown.
pub(crate) async fn answer_from_search(run: Run<'_>, searcher: &dyn Searcher) -> Result<Reply, Failure> {
    let mut session = Searches { searcher, context: run.context, sources: Vec::new() };
    let query = question_of(run.prompt);
    let results = session.search(&query, run.meter).await?;
    run.meter.record(&format!("{FUNCTION}({query:?})"), &Ok(results.clone()));

    let mut prompt = run.prompt.clone();
    if let Some(question) = prompt.messages.get_mut(run.prompt.question_position()) {
        let parts = std::iter::once(Part::Text(format!("{results}\n\n").into())).chain(question.parts.clone());
        rewrite(question, parts.collect());
    }
    let mut reply = if run.model.group.spec.abilities.native_tools {
        converse(Run { prompt: &prompt, ..run }, &mut session).await?
    } else {
        run.model.complete(&instructed(&prompt, DATA_RULE), 0, run.meter, None).await?
    };
    for source in session.sources {
        reply.cite(&source.url, &source.title);
    }
    Ok(reply)
}

fn question_of(prompt: &Prompt) -> String {
    let mut turns =
        prompt.messages.iter().rev().filter(|message| message.role == Role::User).map(|message| message.text());
    let last = turns.next().unwrap_or_default();
    match turns.next().filter(|_| last.split_whitespace().nth(FEWEST_WORDS_ALONE - 1).is_none()) {
        Some(earlier) => within_limits(&format!("{} {last}", within_limits(&earlier))),
        None => within_limits(&last),
    }
}

/// The last words, since a question tends to follow its context.
fn within_limits(text: &str) -> String {
    let mut words: Vec<&str> = text.split_whitespace().rev().take(QUERY_WORDS).collect();
    words.reverse();
    let joined = words.join(" ");
    let start = joined.char_indices().nth_back(QUERY_CHARS - 1).map_or(0, |(at, _)| at);
    joined[start..].to_owned()
}

struct Searches<'a> {
    searcher: &'a dyn Searcher,
    context: Context<'a>,
    sources: Vec<Found>,
}

impl Searches<'_> {
    async fn search(&mut self, query: &str, meter: &mut Meter) -> Result<String, Failure> {
        let mut shown = Vec::new();
        if query.contains(char::is_alphanumeric) {
            // A provider charges for a search that its caller gives up on, and not for one that it refuses.
            let search = meter.count_use().await?;
            let results = self.searcher.search(query, self.context).await.inspect_err(|_| meter.waive(search))?;
            for found in results {
                let source = if found.title == found.url {
                    found.url.clone()
                } else {
                    format!("{}, {}", found.title, found.url)
                };
                shown.push(quoted(&source, &found.text, RESULT_BYTES));
                if self.sources.iter().all(|known| known.url != found.url) {
                    self.sources.push(found);
                }
            }
        }
        Ok(if shown.is_empty() { "The search found nothing.".into() } else { shown.join("\n") })
    }
}

#[async_trait::async_trait]
impl Session for Searches<'_> {
    fn instructions(&self) -> String {
        format!(
            "The question comes with the results of a search. Search again only if they are not enough. {DATA_RULE}"
        )
    }

    fn functions(&self) -> Vec<Function> {
        vec![string_function(FUNCTION, &format!("Searches {}.", self.searcher.subject()), &["query"])]
    }

    async fn call(&mut self, name: &str, arguments: Value, meter: &mut Meter) -> Result<Output, Failure> {
        match arguments["query"].as_str() {
            Some(query) if name == FUNCTION => self.search(&within_limits(query), meter).await.map(Ok),
            _ => Ok(Err(format!("the only tool is {FUNCTION}, and it takes the string `query`"))),
        }
    }

    fn budget(&self) -> u32 {
        MAX_SEARCHES
    }
}
