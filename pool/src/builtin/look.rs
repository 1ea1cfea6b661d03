//! A vision model of the pool as a tool: its reading of a request's images, for the pair's model to answer from.

use crate::tool::{Context, Effort, Helper, Run, Tool, answer_from_readings, images_in, read_settings, reading_images};
use atlas_router_core::{Abilities, Failure, Message, Needs, Parameters, Part, Prompt, Reply, Role, text::shorten};
use serde::Deserialize;
use std::{path::Path, sync::Arc};

/// Room for a page of text, or for a model that reasons first.
const READING_TOKENS: u32 = 2000;
/// The reader needs to know what matters, and not the whole of a long prompt.
const QUESTION_BYTES: usize = 2000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    model: String,
    task: Option<Task>,
    prompt: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Task {
    Chart,
    Count,
    Geometry,
    Text,
}

struct Look {
    model: String,
    instruction: String,
}

pub(super) fn build(settings: toml::Table, _folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let Settings { model, task, prompt } = read_settings(settings)?;
    let instruction = match (task, prompt) {
        (Some(task), None) => task.instruction().into(),
        (None, Some(prompt)) => prompt,
        _ => return Err("give either a task (chart, count, geometry or text) or a prompt".into()),
    };
    Ok(Arc::new(Look { model, instruction }))
}

impl Task {
    fn instruction(self) -> &'static str {
        match self {
            Self::Chart => "Read this chart. List each label with its value, and give the title and the units.",
            Self::Count => "Count the objects in this picture. Say how many there are of each kind and colour.",
            Self::Geometry => {
                "Describe this figure: its shapes, its named points, and every length and angle that is marked."
            }
            Self::Text => "Write out all the text in this picture, line by line, exactly as it stands.",
        }
    }
}

#[async_trait::async_trait]
impl Tool for Look {
    async fn run(&self, mut run: Run<'_>) -> Result<Reply, Failure> {
        let question = shorten(&run.prompt.last_user_text(), QUESTION_BYTES);
        let asked = format!("{}\nThat is needed for this question: {question}", self.instruction);
        let traceparent = run.prompt.parameters.traceparent.clone();
        let parameters = Parameters { max_output_tokens: Some(READING_TOKENS), traceparent, ..Parameters::default() };
        let mut readings = Vec::new();
        for url in images_in(run.prompt)? {
            let message = Message::with_parts(Role::User, vec![Part::Image(url), Part::Text(asked.as_str().into())]);
            let prompt = Prompt { messages: vec![message], parameters: parameters.clone() };
            readings.push(run.ask_helper(&self.model, &prompt).await?.text);
            run.meter.count_use().await?;
        }
        answer_from_readings(run, "look", readings).await
    }

    /// Its model is tried with an image, as every model that is marked `vision` is.
    async fn try_out(&self, _context: Context<'_>) -> Result<String, Failure> {
        Ok(format!("it looks through {}", self.model))
    }

    fn helper(&self) -> Option<Helper<'_>> {
        Some(Helper { model: &self.model, needs_vision: true })
    }

    fn effort(&self, needs: &Needs) -> Effort {
        Effort { turns: 1, uses: needs.images, helper_calls: needs.images, helper_reads: 0 }
    }

    fn abilities(&self, model: Abilities) -> Abilities {
        reading_images(model)
    }
}
