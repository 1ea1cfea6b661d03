//! Spend by day, tenant and model, summed as a caller asks.

use crate::{
    control::Control,
    refusal::{Cause, Result},
    tenant::Totals,
};
use atlas_router_proto::v1;
use jiff::civil::Date;
use std::collections::BTreeMap;

pub(super) async fn report(control: &Control, request: &v1::GetSpendRequest) -> Result<v1::GetSpendResponse> {
    let first = day("since", &request.since, Date::MIN)?.into();
    let last = day("until", &request.until, Date::MAX)?.into();
    let name_if = |is_split: bool, name: String| if is_split { name } else { String::new() };
    let mut sums: BTreeMap<[String; 3], Totals> = BTreeMap::new();
    for row in control.spend_by_day(&request.tenant, first, last).await? {
        let day = name_if(request.by_day, row.day.to_string());
        let key = [day, name_if(request.by_tenant, row.tenant), name_if(request.by_model, row.model)];
        *sums.entry(key).or_default() += row.totals;
    }
    let row = |([day, tenant, model], totals): ([String; 3], Totals)| v1::SpendRow {
        day,
        tenant,
        model,
        requests: totals.requests as u64,
        input_tokens: totals.input_tokens as u64,
        output_tokens: totals.output_tokens as u64,
        cost_usd: totals.usd,
        saved_usd: totals.saved_usd,
        tasks: totals.tasks as u64,
    };
    Ok(v1::GetSpendResponse { rows: sums.into_iter().map(row).collect() })
}

pub(super) fn day(field: &str, text: &str, if_empty: Date) -> Result<Date> {
    let date = if text.is_empty() { Ok(if_empty) } else { text.parse() };
    date.map_err(|_| Cause::Invalid.because(format!("`{field}` must be a date such as 2026-03-01")))
}
