# The server, for a privileged container or for the Helm chart. Its context is the repository.
# See docs/deployment.md.
ARG BASE=debian:trixie-slim

FROM $BASE AS build
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates debian-archive-keyring python3-venv
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY scripts/hatch_build.py scripts/install-criu scripts/lib.sh /source/scripts/
COPY guest /source/guest
COPY src /source/src
# Debian 13's own CRIU cannot save memory on the newest kernels.
RUN /usr/bin/python3 -m venv /opt/sandlot \
    && /opt/sandlot/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[cluster]' \
    && ln -s /opt/sandlot /source/.venv \
    && bash /source/scripts/install-criu /criu

FROM $BASE
USER root
# Any value adds what microVMs need.
ARG MICROVMS=
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates debian-archive-keyring e2fsprogs gcc gpg libc6-dev libnftables1 \
        mmdebstrap mount python3 runc tar util-linux ${MICROVMS:+kmod qemu-system-x86} \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=build /criu/usr/local/lib /usr/local/lib
COPY --from=build /opt/sandlot /opt/sandlot
COPY --chmod=755 deploy/entrypoint /usr/local/bin/entrypoint
ENV PATH=/opt/sandlot/bin:$PATH SANDLOT_HOST=0.0.0.0
VOLUME /var/lib/sandlot
EXPOSE 8700 8743
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
