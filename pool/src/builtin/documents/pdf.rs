//! The text of a PDF, from poppler's `pdftotext`. It runs as a child, so that no file can end the router.

use crate::tool::limited_command;
use std::{error::Error, io, path::Path, time::Duration};
use tokio::{
    io::AsyncReadExt,
    runtime::Builder,
    time::{Instant, timeout_at},
};

/// A page takes milliseconds, and a dense map a second or two.
const PAGE_TIME: Duration = Duration::from_secs(10);
/// Enough for ten thousand pages. A server waits for its index before it starts.
const FILE_TIME: Duration = Duration::from_secs(60);
/// Many times what a book takes, and well within what a small container has.
const MAX_MEMORY_BYTES: u64 = 384 << 20;
/// As much as a text file may have. Pages that share their content can come to far more than the file.
const MAX_TEXT_BYTES: usize = 32 << 20;
/// Each takes memory, however little text it has.
const MAX_PAGES: usize = 100_000;
/// pdftotext writes this after each page.
const PAGE_END: char = '\x0c';
/// A run that is ended loses the output in its buffer, which is this large. The bad page is within that much more text.
const BUFFER_BYTES: usize = 4096;
/// The exit status for a first page that is past the last.
const NO_SUCH_PAGE: i32 = 99;
/// The highest page number that pdftotext takes.
const LAST_PAGE: u32 = i32::MAX as u32;

#[derive(Debug, thiserror::Error)]
#[error("pdftotext is not installed: on Debian, it is in the package poppler-utils")]
pub(super) struct NotInstalled;

#[derive(Default)]
pub(super) struct Document {
    pub pages: Vec<Page>,
    /// Which pages could not be read, and why.
    pub losses: Vec<String>,
}

pub(super) struct Page {
    pub number: u32,
    /// In the order of reading, with words that were broken across lines joined.
    pub text: String,
    /// In the order of drawing, with the lines as they are set.
    pub lines: String,
}

/// Blocks. `path` is absolute, and so cannot be taken for an option.
pub(super) fn read(path: &Path) -> Result<Document, Box<dyn Error>> {
    let reader = Reader { path, deadline: Instant::now() + FILE_TIME };
    // The server's own runtime may stop while a file is read.
    let runtime = Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(reader.read()) {
        Ok(Some(document)) => Ok(document),
        Ok(None) => Err("it is not a PDF that can be opened, or it needs a password".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(NotInstalled.into()),
        Err(error) => Err(format!("pdftotext: {error}").into()),
    }
}

struct Reader<'a> {
    path: &'a Path,
    deadline: Instant,
}

/// What one run of pdftotext gave.
struct Output {
    /// Only those that it finished.
    pages: Vec<String>,
    end: End,
}

#[derive(PartialEq)]
enum End {
    Done,
    NoSuchPage,
    TooMuchText,
    /// It crashed, or passed its limit on time or memory.
    Failed,
}

impl Reader<'_> {
    /// One run reads all the pages. If it fails, they are read one by one up to the bad page, and one run reads the rest.
    async fn read(&self) -> io::Result<Option<Document>> {
        let mut document = Document::default();
        let mut first = 1;
        let mut text_bytes = 0;
        // Pages are read one by one until this much text has come.
        let mut careful_until = 0;
        loop {
            let is_careful = text_bytes < careful_until;
            let last = if is_careful { first } else { LAST_PAGE };
            let output = self.run(&[], first, last, MAX_TEXT_BYTES.saturating_sub(text_bytes)).await?;
            text_bytes += output.pages.iter().map(|page| page.len() + 1).sum::<usize>();
            let count = output.pages.len() as u32;
            document.pages.extend(self.with_lines(first, output.pages).await?);
            first += count;
            match output.end {
                End::NoSuchPage => break,
                End::Done if !is_careful => break,
                End::TooMuchText => {
                    document.losses.push(format!(
                        "from page {first} on, its text is over the limit of 32 MiB or {MAX_PAGES} pages"
                    ));
                    break;
                }
                _ if Instant::now() >= self.deadline => {
                    document.losses.push(format!("from page {first} on, it is over the limit of {FILE_TIME:?}"));
                    break;
                }
                End::Failed if !is_careful => {
                    if first == 1 && !self.opens().await? {
                        return Ok(None);
                    }
                    careful_until = text_bytes + BUFFER_BYTES;
                }
                _ if count == 0 => {
                    document.losses.push(format!("page {first} is damaged, or takes too much time or memory"));
                    first += 1;
                    careful_until = 0;
                }
                _ => {}
            }
        }
        Ok(Some(document))
    }

    async fn opens(&self) -> io::Result<bool> {
        Ok(self.run(&[], LAST_PAGE, LAST_PAGE, 0).await?.end == End::NoSuchPage)
    }

    /// Reads the same pages again, since no one mode gives both their order and their hyphens.
    async fn with_lines(&self, first: u32, texts: Vec<String>) -> io::Result<Vec<Page>> {
        if texts.is_empty() {
            return Ok(Vec::new());
        }
        let last = first + texts.len() as u32 - 1;
        let mut lines = self.run(&["-raw"], first, last, MAX_TEXT_BYTES).await?.pages.into_iter();
        let page = |(number, text)| Page { number, text, lines: lines.next().unwrap_or_default() };
        Ok((first..).zip(texts).map(page).collect())
    }

    async fn run(&self, options: &[&str], first: u32, last: u32, most_bytes: usize) -> io::Result<Output> {
        let mut command = limited_command("pdftotext", &[], MAX_MEMORY_BYTES, FILE_TIME);
        command.args(["-q", "-enc", "UTF-8", "-f", &first.to_string(), "-l", &last.to_string()]);
        let mut child = command.args(options).arg(self.path).arg("-").spawn()?;
        let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let patience = || self.deadline.min(Instant::now() + PAGE_TIME);
        let mut text = Vec::new();
        let end = loop {
            let Ok(received) = timeout_at(patience(), stdout.read_buf(&mut text)).await else { break End::Failed };
            if text.len() > most_bytes {
                break End::TooMuchText;
            }
            if received? == 0 {
                let status = timeout_at(patience(), child.wait()).await.ok().transpose()?;
                break match status.and_then(|status| status.code()) {
                    Some(0) => End::Done,
                    Some(NO_SUCH_PAGE) => End::NoSuchPage,
                    _ => End::Failed,
                };
            }
        };
        if child.try_wait()?.is_none() {
            child.kill().await?;
        }
        let room = MAX_PAGES.saturating_sub(first as usize - 1);
        let mut pages = finished_pages(&String::from_utf8_lossy(&text), room + 1);
        let end = if pages.len() > room { End::TooMuchText } else { end };
        pages.truncate(room);
        Ok(Output { pages, end })
    }
}

/// Up to `most` of them. A page's own text may have the mark that ends one, but not at the start of a line.
fn finished_pages(text: &str, most: usize) -> Vec<String> {
    let mut pages = Vec::new();
    let mut start = 0;
    for (at, mark) in text.match_indices(PAGE_END) {
        let page = &text[start..at];
        if pages.len() < most && (page.is_empty() || page.ends_with('\n')) {
            pages.push(page.to_owned());
            start = at + mark.len();
        }
    }
    pages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blank_page_counts_and_a_form_feed_within_a_line_or_an_unfinished_page_does_not() {
        let text = "one\n\x0c\x0cthr\x0c\x0cee\n\x0cfo";
        assert_eq!(finished_pages(text, 9), ["one\n", "", "thr\x0c\x0cee\n"]);
        assert_eq!(finished_pages(text, 1), ["one\n"]);
    }
}
