//! PDFs in `documents`.

use super::{DOCUMENTS, check_tool, site, sources};
use crate::harness::*;
use std::{fs, os::unix::fs::PermissionsExt};

/// Has a page for each content stream. In its font, the code 12 is the ligature ffi.
fn pdf(pages: &[String]) -> String {
    let kids: String = (0..pages.len()).map(|at| format!("{} 0 R ", 4 + 2 * at)).collect();
    let mut objects = vec![
        "<</Type /Catalog /Pages 2 0 R>>".to_owned(),
        format!("<</Type /Pages /Kids [{kids}] /Count {} /MediaBox [0 0 600 800]>>", pages.len()),
        "<</Type /Font /Subtype /Type1 /BaseFont /Courier /Encoding <</Differences [12 /uniFB03]>>>>".to_owned(),
    ];
    for content in pages {
        let next = objects.len() + 2;
        objects.push(format!("<</Type /Page /Parent 2 0 R /Resources <</Font <</F 3 0 R>>>> /Contents {next} 0 R>>"));
        objects.push(format!("<</Length {}>>\nstream\n{content}\nendstream", content.len()));
    }
    let mut file = "%PDF-1.4\n".to_owned();
    let mut table = format!("xref\n0 {}\n0000000000 65535 f \n", objects.len() + 1);
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<</Size {} /Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", objects.len() + 1, file.len())
}

fn page(text: &str) -> String {
    let lines: String = text.lines().map(|line| format!("({line}) Tj T* ")).collect();
    format!("BT /F 12 Tf 14 TL 50 700 Td {lines}ET")
}

#[tokio::test]
#[ignore = "needs pdftotext"]
async fn the_words_that_a_pdf_shows_are_found_and_a_bad_page_costs_that_page_alone() {
    let (_upstream, site) = site("native_tools = false", DOCUMENTS).await;
    // Each `q` saves the drawing state, and these take more memory than the reader may have.
    let too_large = "q ".repeat(3_000_000);
    let pages = [
        page("The o\\014ce opens at six."),
        too_large.clone(),
        page("The reim-\nbursement takes 10-\n20 days at a well-\nknown bank."),
        "BT ) ( <".into(),
        page("The harbour is closed."),
        too_large,
    ];
    site.write("notes/a.pdf", pdf(&pages));
    site.write("notes/broken.pdf", "%PDF-1.4 and no more");
    fs::copy(repository("examples/tools/handbook/warranty.pdf"), site.path("notes/warranty.pdf")).unwrap();
    let server = site.serve().await;
    for (question, source, passage) in [
        ("Office?", "a.pdf#page=1", "The office opens"),
        ("Reimbursement?", "a.pdf#page=3", "The reimbursement takes 10-20 days"),
        ("Known?", "a.pdf#page=3", "bank"),
        ("Harbour?", "a.pdf#page=5", "is closed"),
        ("Warranty on a frame?", "warranty.pdf#page=1", "The warranty on a frame lasts twelve years"),
    ] {
        let response = server.route(query(question)).await.unwrap();
        assert_eq!(sources(&response), [source]);
        assert_has(&response.answer, passage);
    }
    for warning in ["page 2 is damaged", "page 6 is damaged", "broken.pdf is left out"] {
        eventually(warning, async || server.log().contains(warning)).await;
    }
}

#[tokio::test]
async fn without_pdftotext_the_other_documents_are_served_and_check_says_what_is_missing() {
    let (_upstream, mut site) = site("native_tools = false", DOCUMENTS).await;
    site.env.push(("PATH", site.path("").display().to_string()));
    site.write("notes/a.pdf", pdf(&[page("Harbour")]));
    assert_has(&check_tool(&site).await.1, "poppler-utils");
    site.write("notes/b.md", "The ferry sails at noon.");
    let (works, detail) = check_tool(&site).await;
    assert!(!works && detail.contains("poppler-utils"), "{detail}");
    let server = site.serve().await;
    assert_eq!(sources(&server.route(query("Ferry?")).await.unwrap()), ["b.md"]);
    eventually("it is logged", async || server.log().contains("pdftotext is not installed")).await;
}

#[tokio::test]
async fn a_reader_that_never_stops_writing_is_ended_and_its_first_page_is_kept() {
    let (_upstream, mut site) = site("", DOCUMENTS).await;
    site.write("pdftotext", "#!/bin/sh\nprintf 'Harbour\\n\\f'\nexec yes\n");
    fs::set_permissions(site.path("pdftotext"), fs::Permissions::from_mode(0o700)).unwrap();
    site.env.push(("PATH", format!("{}:/usr/bin:/bin", site.path("").display())));
    site.write("notes/a.pdf", pdf(&[page("Harbour")]));
    let output = site.command("check --pool pool.toml").output().await.unwrap();
    assert_has(&String::from_utf8_lossy(&output.stdout), "1 passages of 1 files");
    assert_has(&String::from_utf8_lossy(&output.stderr), "from page 2 on, its text is over the limit");
}
