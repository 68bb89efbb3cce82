# From the repository's root, with the platform of your nodes (linux/amd64 or linux/arm64):
#   docker build --platform linux/amd64 -f deploy/Dockerfile -t gradwire .
# For a coordinator, server or relay, add --build-arg ARCHIVE=operator, which leaves out the frameworks.

# Maven runs on the building machine, and fetches ND4J's native code for the image's platform.
FROM --platform=$BUILDPLATFORM maven:3.9-eclipse-temurin-17 AS build
ARG TARGETARCH
ARG ARCHIVE=full
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/root/.m2 deploy/build-for "$TARGETARCH" /gradwire "$ARCHIVE"

FROM eclipse-temurin:17-jre
# ND4J needs libgomp, and brings its own only on x86-64.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /gradwire /opt/gradwire
# ND4J and Netty unpack their native code into the home and temporary folders.
RUN useradd --create-home --uid 10001 gradwire
USER 10001
WORKDIR /home/gradwire
ENV PATH=/opt/gradwire/bin:$PATH \
    JAVA_OPTS=-XX:MaxRAMPercentage=40
ENTRYPOINT ["gradwire"]
CMD ["--help"]
