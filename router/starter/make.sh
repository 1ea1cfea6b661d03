#!/bin/sh
# Makes the starter. `collect` runs only what outcomes.jsonl lacks: delete that file to run the models again.
set -eu
cd "$(dirname "$0")"
router() { cargo run --quiet --release -- "$@"; }

python3 queries.py > queries.jsonl
router collect --pool pool.toml --queries queries.jsonl --out outcomes.jsonl --max-output-tokens 48 --concurrency 2
# The chat and the facts are so varied that, with the default false alarms, hardly any query would be novel.
router profile --pool pool.toml --outcomes outcomes.jsonl --out starter.profile --encoder static --false-alarms 0.15
router train --profile starter.profile --outcomes outcomes.jsonl --out starter.profile
