# Re-profiles the server at SERVER from its last DAYS of graded traffic, the pool POOL, and the log COLLECTED if set.
set -eu
atlas-router export --server "$SERVER" --live-profile --out live.profile
atlas-router export --server "$SERVER" --since "$(date -u -d "$DAYS days ago" +%F)" --out traffic.jsonl
# A profile flatters itself on its own queries, so every third line is kept for the comparison.
sed -n '0~3p' traffic.jsonl > held-out.jsonl
sed '0~3d' traffic.jsonl > fitted.jsonl
atlas-router profile --pool "$POOL" --from live.profile --skip-unknown --out next.profile --outcomes fitted.jsonl ${COLLECTED:+"$COLLECTED"}
atlas-router publish --server "$SERVER" --profile next.profile --outcomes held-out.jsonl
