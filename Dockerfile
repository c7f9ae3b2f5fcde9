FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION=devel
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
      -ldflags "-s -w -X github.com/tarn-store/tarn/internal/version.release=$VERSION" \
      -o /out/tarn ./cmd/tarn \
 && GOOS=$TARGETOS GOARCH=$TARGETARCH packaging/notices >/out/THIRD_PARTY_NOTICES \
 && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/tarn /usr/local/bin/tarn
COPY --from=build /src/LICENSE /out/THIRD_PARTY_NOTICES /usr/share/doc/tarn/
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# As variables rather than flags, so that "docker exec NAME tarn status" and the
# health check find the node and its key too.
ENV PATH=/usr/local/bin TARN_DATA=/data TARN_LISTEN=:9000
VOLUME /data
EXPOSE 9000
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m CMD ["tarn", "health"]
ENTRYPOINT ["tarn"]
CMD ["serve"]
