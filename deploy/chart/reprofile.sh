# Learns from the last DAYS of the traffic that SERVER has kept, and publishes the result if it is better.
set -eu
atlas-router learn --server "$SERVER" --pool "$POOL" --since "$(date -u -d "$DAYS days ago" +%F)" \
    --max-cost "${MAX_COST:-0}" --out next.profile --publish \
    ${JUDGE:+--judge "$JUDGE"} ${COLLECTED:+--outcomes "$COLLECTED"} ${LOG:+--log "$LOG"}
