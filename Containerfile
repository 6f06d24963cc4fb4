# umcp as one static binary, with nothing beside it but CA roots.
ARG BUILDER=rust:1.95

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps crt-static away from proc macros, which cannot be linked that way.
# Cargo goes by modification times, and the cache may have seen another checkout: hence `touch`.
RUN --mount=type=cache,id=umcp-target,target=/target \
    target=$(rustc --print host-tuple) && touch src/lib.rs src/main.rs && \
    RUSTFLAGS="-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs" \
    cargo rustc --locked --release --bin umcp --target "$target" --target-dir /target -- -C strip=symbols && \
    install -D "/target/$target/release/umcp" /out/umcp && \
    install -m 644 /etc/ssl/certs/ca-certificates.crt /out/

FROM scratch
COPY --from=build /out/umcp /usr/local/bin/umcp
COPY --from=build /out/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
LABEL org.opencontainers.image.title=umcp \
      org.opencontainers.image.description="One MCP endpoint for many servers, with rotating credentials and full telemetry"
ENV PATH=/usr/local/bin
USER 65532:65532
EXPOSE 8787 9464
ENTRYPOINT ["umcp"]
