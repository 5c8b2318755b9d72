# From the repository's root: docker build -f deploy/Dockerfile -t odw .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p odw

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 772 odw \
    && install -d -o odw -m 700 /var/lib/odw
COPY --from=build /src/target/release/odw /usr/local/bin/odw
USER odw
ENV ODW_RELAY_DATA=/var/lib/odw ODW_RELAY_LISTEN=0.0.0.0:7720
VOLUME /var/lib/odw
EXPOSE 7720
ENTRYPOINT ["odw"]
CMD ["relay", "serve", "--log-json"]
