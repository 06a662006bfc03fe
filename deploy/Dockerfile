# The server, for a privileged container. Its context is the repository. See docs/deployment.md.
ARG BASE=debian:trixie-slim

FROM $BASE AS build
USER root
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY scripts/hatch_build.py /source/scripts/
COPY guest /source/guest
COPY src /source/src
RUN /usr/bin/python3 -m venv /opt/sandlot \
    && /opt/sandlot/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM $BASE
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates criu debian-archive-keyring e2fsprogs gcc gpg libc6-dev libnftables1 \
        mmdebstrap mount python3 runc tar util-linux \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/sandlot /opt/sandlot
COPY --chmod=755 deploy/entrypoint /usr/local/bin/entrypoint
ENV PATH=/opt/sandlot/bin:$PATH SANDLOT_HOST=0.0.0.0
VOLUME /var/lib/sandlot
EXPOSE 8700 8743
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
