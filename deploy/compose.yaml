# docker compose -f deploy/compose.yaml up --detach --build
name: sandlot
services:
  sandlot:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # It makes namespaces, cgroups, loop devices and mounts. This is root on the host.
    privileged: true
    cgroup: private
    init: true # sandboxes are orphans, which something must reap
    restart: unless-stopped
    stop_grace_period: 2m
    ulimits:
      nofile: 524288
    ports:
      - 127.0.0.1:8700:8700
    volumes:
      - data:/var/lib/sandlot
volumes:
  data:
