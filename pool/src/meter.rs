//! What a run uses, as it uses it.

use crate::{
    Activities, Caller, Charge, Purpose,
    budget::{Reservation, reserve_price},
};
use atlas_router_core::{Failure, Usage, text::shorten};
use std::{sync::Arc, time::Duration};

/// Enough for a judge to see what was asked, and what came of it.
const TRACED_CALL_BYTES: usize = 1000;
const TRACED_OUTPUT_BYTES: usize = 2000;

/// What a run has used and done so far. The caller owns it, so it outlives a run that fails or is cancelled.
#[derive(Default)]
pub struct Meter {
    pub usage: Usage,
    /// Dollars for `usage`. Each call has its own price, since that may depend on its size.
    pub tokens_usd: f64,
    /// The part of `usage` that is the latest call's.
    pub(crate) last_call: Option<Usage>,
    pub tool_calls: u32,
    /// Those that reached the tool, and so have its price.
    pub tool_uses: u32,
    /// Each tool call and its result, shortened, for a judge to read.
    pub trace: Vec<String>,
    /// Some of the answer has reached the caller, so no other pair can take over.
    pub streamed: bool,
    /// A tool may have changed something, so the work must not be repeated.
    pub wrote: bool,
    /// The tool's calls to another model, which are not part of the figures above.
    pub helper: Option<HelperBill>,
    /// Of several samples, the share that gave the answer.
    pub agreement: Option<f64>,
    /// For money that other calls had set aside. That is no part of the model's latency.
    pub waited_for_budget: Duration,
    /// `None` unless the run is traced.
    pub activities: Option<Activities>,
    /// `None` if the pair's tool is free.
    pub(crate) tool_price: Option<Arc<ToolPrice>>,
}

/// What each use of a pair's tool costs, and who pays.
pub(crate) struct ToolPrice {
    pub usd: f64,
    /// The pair's, under which spend is reported.
    pub model: String,
    pub caller: Arc<dyn Caller>,
}

/// One use of a tool, which is paid for when this is dropped.
pub(crate) struct ToolUse {
    price: Option<Arc<ToolPrice>>,
    _reservation: Reservation,
}

impl Drop for ToolUse {
    fn drop(&mut self) {
        if let Some(ToolPrice { usd, model, caller }) = self.price.as_deref() {
            caller.pay(Charge { model, usage: Usage::default(), usd: *usd, purpose: Purpose::Run });
        }
    }
}

#[derive(Clone, Debug)]
pub struct HelperBill {
    pub model: String,
    pub usage: Usage,
    pub usd: f64,
}

/// Meters for calls that run side by side, or on another model. They are added to the run's own when this is dropped, so
/// that a cancelled run pays for them too.
pub(crate) struct SideMeters<'a> {
    run: &'a mut Meter,
    pub meters: Vec<Meter>,
    helper: Option<&'a str>,
}

impl<'a> SideMeters<'a> {
    pub fn new(run: &'a mut Meter, count: usize, helper: Option<&'a str>) -> Self {
        let meter = || Meter::new(run.activities.is_some());
        let meters = std::iter::repeat_with(meter).take(count).collect();
        Self { run, meters, helper }
    }
}

impl Drop for SideMeters<'_> {
    fn drop(&mut self) {
        let (usage, usd) = match self.helper {
            Some(model) => {
                let unused = || HelperBill { model: model.into(), usage: Usage::default(), usd: 0.0 };
                let bill = self.run.helper.get_or_insert_with(unused);
                (&mut bill.usage, &mut bill.usd)
            }
            None => (&mut self.run.usage, &mut self.run.tokens_usd),
        };
        for meter in &self.meters {
            *usage = *usage + meter.usage;
            *usd += meter.tokens_usd;
        }
        self.run.waited_for_budget += self.meters.iter().map(|meter| meter.waited_for_budget).max().unwrap_or_default();
        if let Some(activities) = &mut self.run.activities {
            self.meters.iter_mut().filter_map(|meter| meter.activities.take()).for_each(|side| activities.add(side));
        }
    }
}

impl Meter {
    pub fn new(is_traced: bool) -> Self {
        Self { activities: is_traced.then(Activities::default), ..Self::default() }
    }

    /// The tokens of the pair's own model, with all else that has a price.
    pub fn usage_of_run(&self) -> Usage {
        Usage { tool_uses: self.tool_uses, helper_usd: self.helper_usd(), ..self.usage }
    }

    pub fn helper_usd(&self) -> f64 {
        self.helper.as_ref().map_or(0.0, |bill| bill.usd)
    }

    /// Counts a call that reaches the tool. It fails if the caller cannot pay for it.
    pub(crate) async fn count_use(&mut self) -> Result<ToolUse, Failure> {
        self.tool_calls += 1;
        self.pay_for_use().await
    }

    /// As `count_use`, for a call that has been counted already.
    pub(crate) async fn pay_for_use(&mut self) -> Result<ToolUse, Failure> {
        let mut reservation = Reservation::default();
        if let Some(ToolPrice { usd, caller, .. }) = self.tool_price.as_deref() {
            reservation = reserve_price(caller.as_ref(), *usd).await?;
        }
        self.tool_uses += 1;
        Ok(ToolUse { price: self.tool_price.clone(), _reservation: reservation })
    }

    /// For a use that the tool's provider has refused, and does not charge for.
    pub(crate) fn waive(&mut self, mut refused: ToolUse) {
        refused.price = None;
        self.tool_uses -= 1;
    }

    pub(crate) fn record(&mut self, call: &str, output: &Result<String, String>) {
        self.note_tool_end(output.is_err());
        let (verb, text) = match output {
            Ok(result) => ("gave", result),
            Err(error) => ("failed with", error),
        };
        let call = shorten(call, TRACED_CALL_BYTES);
        self.trace.push(format!("{call} {verb} {}", shorten(text, TRACED_OUTPUT_BYTES)));
    }
}
