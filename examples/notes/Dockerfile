FROM scratch
ARG TARGETARCH
COPY bin/$TARGETARCH/notes /notes
ENTRYPOINT ["/notes", "serve"]
