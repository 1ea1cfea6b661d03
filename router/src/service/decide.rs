//! `Decide`: the choice alone, for a caller that runs the pair itself.

use super::{
    admission::Admission,
    choice::{Choice, Intent},
    kept::Sampled,
    replica::Service,
    report,
    request::Request,
    response::{Decided, Routing},
};
use crate::refusal::{Result, require};
use atlas_router_core::{Usage, answer::Answer};
use atlas_router_policy::Mode;

impl Service {
    pub async fn decide(&self, admission: Admission, mut request: Request) -> Result<Decided> {
        request.begin_trace("Decide", &admission);
        let decided = self.decide_or_refuse(&admission, &request).await;
        decided.map_err(|refusal| admission.counted(request.traced(refusal)))
    }

    async fn decide_or_refuse(&self, admission: &Admission, request: &Request) -> Result<Decided> {
        let needs_replies = request.options.mode.is_some_and(Mode::needs_replies);
        require(!needs_replies, "`mode` cannot be policy or planner in Decide, which calls nothing")?;
        let prepared = self.prepare(admission, request, self.current()?, Intent::Decide).await?;
        let choice = prepared.choose()?;

        let tenant = &admission.tenant;
        request.was_read_by(choice.deployment, choice.first_pair(), tenant);
        let routing = Routing::new(tenant, &choice);
        if tenant.keeps_queries() {
            let probability = choice.draw.probability();
            let sampled = Sampled {
                steps: &[],
                usage: expected_usage(&choice),
                answer: Answer::Open,
                final_answer: None,
                latency_ms: None,
                probability,
            };
            self.kept.add(admission, &routing, &choice, sampled);
        }
        if let Some(trace) = &request.trace {
            trace.note_choice(&choice, &routing.id);
            trace.note_end(Ok(&routing), 0.0);
        }
        report::decided(tenant, &routing, admission.arrived.elapsed());
        Ok(Decided { routing, ranked: choice.decision.ranked })
    }
}

fn expected_usage(choice: &Choice) -> Usage {
    let (overhead, output) =
        choice.profiled(choice.first_pair()).map_or((0.0, 0.0), |stats| (stats.overhead, stats.output));
    let input_tokens = (choice.request.needs.tokens as f32 + overhead) as u64;
    Usage { input_tokens, output_tokens: output as u64, tool_uses: 1, estimated: true, ..Usage::default() }
}
