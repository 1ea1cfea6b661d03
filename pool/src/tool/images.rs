//! For tools that read a request's images, so that a model which cannot see may answer it.

use super::{
    converse::instructed,
    data::{DATA_RULE, quoted, rewrite},
    interface::Run,
};
use atlas_router_core::{Abilities, Failure, FailureKind, Part, Prompt, Reply, Text};

/// Each takes seconds to read.
const MAX_IMAGES: usize = 8;
/// A dense page has about half as much.
const READING_BYTES: usize = 12_000;

pub(crate) fn reading_images(model: Abilities) -> Abilities {
    Abilities { vision: true, needs_image: true, ..model }
}

/// Their URLs, in order.
pub(crate) fn images_in(prompt: &Prompt) -> Result<Vec<Text>, Failure> {
    let parts = prompt.messages.iter().flat_map(|message| &message.parts);
    let images: Vec<Text> =
        parts.filter_map(|part| if let Part::Image(url) = part { Some(url.clone()) } else { None }).collect();
    if images.len() > MAX_IMAGES {
        return Err(FailureKind::Unfit.because(format!("not called, since the tool reads up to {MAX_IMAGES} images")));
    }
    Ok(images)
}

/// Has the model answer with each image's reading in its place.
pub(crate) async fn answer_from_readings(run: Run<'_>, tool: &str, readings: Vec<String>) -> Result<Reply, Failure> {
    let mut prompt = instructed(run.prompt, &format!("The user's images have been read for you. {DATA_RULE}"));
    let mut readings = readings.into_iter().zip(1..);
    for message in prompt.messages.iter_mut().filter(|message| message.has_image()) {
        let mut parts = std::mem::take(&mut message.edit().parts);
        for (part, (reading, number)) in
            parts.iter_mut().filter(|part| matches!(part, Part::Image(_))).zip(&mut readings)
        {
            *part = Part::Text(quoted(&format!("image {number}"), &reading, READING_BYTES).into());
            run.meter.record(&format!("{tool}(image {number})"), &Ok(reading));
        }
        rewrite(message, parts);
    }
    run.model.complete(&prompt, 0, run.meter, None).await
}
