# From the repository's root: docker build -f deploy/Dockerfile -t atlas-router .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/router --root /built && strip /built/bin/atlas-router

FROM debian:bookworm-slim
# Python runs the `python` tool, and poppler reads PDFs for `documents`.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates poppler-utils python3 tzdata \
    && rm -r /var/lib/apt/lists && useradd --uid 10001 --create-home atlas
COPY --from=build /built/bin/atlas-router /usr/local/bin/
USER 10001
WORKDIR /home/atlas
EXPOSE 50051 8080
ENTRYPOINT ["atlas-router"]
CMD ["serve", "--listen=0.0.0.0:50051", "--http=0.0.0.0:8080", "--log-format=json"]
