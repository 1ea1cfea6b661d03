"""`pip install grpcio-tools`, then `python examples/client.py [ADDRESS]`."""

import sys
from pathlib import Path

import grpc

# grpc compiles .proto files that it finds on the module path.
sys.path.append(str(Path(__file__).parent.parent / "proto"))
messages, services = grpc.protos_and_services("atlas/router/v1/router.proto")

QUERY = "What is 347 times 29?"

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051"
with grpc.insecure_channel(address) as channel:
    router = services.RouterStub(channel)
    response = router.Route(messages.RouteRequest(query=QUERY), timeout=120)
    print(f"{response.answer} (from {response.pair.model} + {response.pair.tool}, for ${response.cost_usd:.6f})")
    router.Feedback(messages.FeedbackRequest(id=response.id, score=float("10063" in response.answer)))

    # A caller that runs the models itself asks the policy what to do next.
    request = messages.ThinkRequest(query=QUERY)
    while (action := router.Think(request)).ask:
        request.profile_version = action.profile_version
        for pair in action.ask:
            # Your own call to `pair` goes here.
            request.attempts.add(pair=pair, reply=response.answer)
    print(f"Think takes reply {action.best + 1} of {len(request.attempts)}, at a confidence of {action.confidence:.0%}")
