//! Which pairs a profile cannot do without, because some request or some tenant has no other.

use atlas_router_core::{Needs, Offer, Permission};
use atlas_router_pool::PoolSpec;

/// Whether each request that `offer` can serve for a tenant, one of `others` can serve for that tenant too.
pub(super) fn is_replaceable(offer: &Offer, others: &[&Offer], pool: &PoolSpec, tenants: &[Permission]) -> bool {
    let stand_ins: Vec<&&Offer> = others.iter().filter(|other| covers(other, offer, pool)).collect();
    let has_stand_in = |tenant: &Permission| stand_ins.iter().any(|other| tenant.allows(other));
    !stand_ins.is_empty() && tenants.iter().filter(|tenant| tenant.allows(offer)).all(has_stand_in)
}

/// A request may have tools and parameters that only its own dialect can carry.
fn covers(other: &Offer, offer: &Offer, pool: &PoolSpec) -> bool {
    let dialect = |offer: &Offer| pool.models.get(&offer.pair.model).map(|model| model.rules.dialect);
    let has_room = match (other.abilities.context_window, offer.abilities.context_window) {
        (Some(other), Some(own)) => other >= own,
        (other, own) => other == own,
    };
    let is_as_able = kinds_of_request().all(|needs| offer.lacks(&needs).is_some() || other.lacks(&needs).is_none());
    has_room && is_as_able && dialect(other) == dialect(offer)
}

fn kinds_of_request() -> impl Iterator<Item = Needs> {
    let mut kinds = Vec::new();
    for images in [0, 1] {
        for own_tools in [false, true] {
            kinds.extend([false, true].map(|own_format| Needs { images, own_tools, own_format, ..Needs::default() }));
        }
    }
    kinds.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_needed_for_what_it_alone_can_take_and_for_a_tenant_that_has_no_other() {
        for (own_keys, other_keys, tenant_model, expected) in [
            ("", "vision = true", "*", true),
            ("vision = true", "", "*", false),
            ("", "native_tools = false", "*", false),
            ("context_window = 9000", "context_window = 8000", "*", false),
            ("context_window = 8000", "context_window = 9000", "*", true),
            ("dialect = 'anthropic'", "", "*", false),
            ("", "", "a", false),
            ("", "", "b", true),
        ] {
            let model = |name, keys| {
                format!("[models.{name}]\ninput_price = 1\noutput_price = 1\nbase_url = 'http://h'\n{keys}\n")
            };
            let pool =
                PoolSpec::parse(&(model("a", own_keys) + &model("b", other_keys)), "pool.toml".as_ref()).unwrap();
            let offers = pool.offers();
            let tenant = Permission { models: vec![tenant_model.into()], ..Permission::unlimited() };
            assert_eq!(
                is_replaceable(&offers[0], &[&offers[1]], &pool, &[tenant]),
                expected,
                "{own_keys}, {other_keys}"
            );
        }
    }
}
