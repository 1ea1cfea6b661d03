//! `cargo run --example client [ADDRESS]`. It needs the crates `atlas-router-proto`, `tonic` and `tokio`.

use atlas_router_proto::v1::{FeedbackRequest, RouteRequest, router_client::RouterClient};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:50051".into());
    let mut router = RouterClient::connect(format!("http://{address}")).await?;

    let mut request = tonic::Request::new(RouteRequest { query: "What is 347 times 29?".into(), ..Default::default() });
    request.set_timeout(std::time::Duration::from_secs(120));
    let response = router.route(request).await?.into_inner();
    println!("{} (from {:?}, for ${})", response.answer, response.pair.unwrap_or_default(), response.cost_usd);

    let score = Some(f64::from(response.answer.contains("10063")));
    router.feedback(FeedbackRequest { id: response.id, score, ..Default::default() }).await?;
    Ok(())
}
