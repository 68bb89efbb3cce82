# mvn package -DskipTests && docker build -f deploy/Dockerfile -t gradwire cli/target
FROM eclipse-temurin:17-jre AS unpacked
ADD gradwire-*.tar.gz /unpacked/
RUN mv /unpacked/gradwire-* /gradwire

FROM eclipse-temurin:17-jre
COPY --from=unpacked /gradwire /opt/gradwire
# ND4J and Netty unpack their native code into the home and temporary folders.
RUN useradd --create-home --uid 10001 gradwire
USER 10001
WORKDIR /home/gradwire
ENV PATH=/opt/gradwire/bin:$PATH \
    JAVA_OPTS=-XX:MaxRAMPercentage=40
ENTRYPOINT ["gradwire"]
CMD ["--help"]
