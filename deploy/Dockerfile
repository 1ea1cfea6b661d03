# From the repository's root: docker build -f deploy/Dockerfile -t atlas-router .
ARG RUST_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM $RUST_IMAGE AS build
COPY . /source
RUN cargo install --locked --path /source/router --root /built && strip /built/bin/atlas-router

FROM $BASE_IMAGE AS system
# More of Debian's packages, such as tesseract-ocr for `ocr`.
ARG PACKAGES=""
# Python runs the `python` tool, and poppler reads PDFs for `documents`.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates poppler-utils python3 tzdata $PACKAGES \
    && rm -r /var/lib/apt/lists && useradd --uid 10001 --create-home atlas
COPY --from=build /built/bin/atlas-router /usr/local/bin/

FROM system AS encoders
# The encoders to carry, as `--encoder` names them, with spaces between.
ARG ENCODERS=""
WORKDIR /tmp
# Making a profile of one query fetches just what the router will read, at the versions that it pins. It gets ONNX Runtime with pip.
RUN set -e; mkdir -p /carried/opt/hub /carried/usr/lib; [ -n "$ENCODERS" ] || exit 0; \
    apt-get update; apt-get install -y --no-install-recommends python3-pip; \
    echo 'models.m = { input_price = 1, output_price = 1 }' > pool.toml; \
    echo '{"query": "a", "outcomes": [{"model": "m", "correct": true, "input_tokens": 1, "output_tokens": 1}]}' > log.jsonl; \
    for encoder in $ENCODERS; do \
        HF_HUB_CACHE=/carried/opt/hub XDG_CACHE_HOME=/tmp \
            atlas-router profile --pool pool.toml --outcomes log.jsonl --encoder "$encoder" --out profile; \
    done; \
    find /tmp -name libonnxruntime.so -exec mv {} /carried/usr/lib \; ; \
    chmod -R a+rX /carried

FROM system
ARG ENCODERS=""
COPY --from=encoders /carried /
# This cache is outside the home folder, which a volume may hide. It cannot be written, so an image that carries
# encoders downloads nothing. Empty values count as unset.
ENV HF_HUB_CACHE=${ENCODERS:+/opt/hub} HF_HUB_OFFLINE=${ENCODERS:+1}
USER 10001
WORKDIR /home/atlas
EXPOSE 50051 8080
ENTRYPOINT ["atlas-router"]
CMD ["serve", "--listen=0.0.0.0:50051", "--http=0.0.0.0:8080", "--log-format=json"]
