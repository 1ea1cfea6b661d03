//! Searching by words, for documents and for MCP tools alike: SQLite's full-text index, which ranks by BM25.

use crate::sqlite;
use futures::executor::block_on;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use std::collections::BTreeSet;

/// Nearly every English passage has some, so they would make each search read the whole index, and rank nothing.
const COMMON_WORDS: [&str; 30] = [
    "a", "an", "and", "are", "as", "at", "be", "by", "did", "do", "does", "for", "from", "how", "in", "is", "it", "of",
    "on", "or", "that", "the", "to", "was", "were", "what", "when", "which", "who", "with",
];

/// Makes the table `passages`, in which words match by their English stems.
pub(crate) async fn create_table(database: &mut SqliteConnection, columns: &'static str) -> sqlx::Result<()> {
    let create =
        format!("CREATE VIRTUAL TABLE IF NOT EXISTS passages USING fts5({columns}, tokenize = 'porter unicode61')");
    sqlx::query(AssertSqlSafe(create)).execute(database).await.map(drop)
}

/// What matches a passage that has any word of the query. Each word is quoted, so none is an operator.
pub(crate) fn any_word(query: &str) -> Option<String> {
    let query = query.to_lowercase();
    let mut words: BTreeSet<&str> = query.split(|c: char| !c.is_alphanumeric()).collect();
    words.retain(|word| !word.is_empty() && !COMMON_WORDS.contains(word));
    let quoted: Vec<String> = words.iter().map(|word| format!("\"{word}\"")).collect();
    (!quoted.is_empty()).then(|| quoted.join(" OR "))
}

/// An index of texts that are few enough to be held in memory. Its methods block.
pub(crate) struct TextIndex {
    database: Mutex<SqliteConnection>,
    count: usize,
}

impl TextIndex {
    pub fn new(texts: &[&str]) -> sqlx::Result<Self> {
        block_on(async {
            let mut database = sqlite::connect(sqlite::IN_MEMORY).await?;
            create_table(&mut database, "text").await?;
            let mut transaction = database.begin().await?;
            for (position, text) in (0_i64..).zip(texts) {
                let insert = sqlx::query("INSERT INTO passages (rowid, text) VALUES (?, ?)");
                insert.bind(position).bind(text).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            Ok(Self { database: Mutex::new(database), count: texts.len() })
        })
    }

    /// Each text's score, which is 0 if it has no word of the query.
    pub fn scores(&self, query: &str) -> sqlx::Result<Vec<f32>> {
        let mut scores = vec![0.0; self.count];
        let Some(any_word) = any_word(query) else { return Ok(scores) };
        let select = sqlx::query_as("SELECT rowid, -rank FROM passages WHERE passages MATCH ?").bind(any_word);
        let matches: Vec<(u32, f32)> = block_on(select.fetch_all(&mut *self.database.lock()))?;
        for (position, score) in matches {
            scores[position as usize] = score;
        }
        Ok(scores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_by_their_stems_and_none_is_an_operator() {
        let index = TextIndex::new(&["Reads a file", "Sends mail", "The weather"]).unwrap();
        let scores = index.scores("reading the FILES NOT \"sky").unwrap();
        assert!(scores[0] > 0.0 && scores[1..] == [0.0, 0.0], "{scores:?}");
        assert_eq!(index.scores("the?").unwrap(), [0.0; 3]);
    }
}
