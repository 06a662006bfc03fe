# A Linux VM for Sandlot's server, on a Mac. See docs/deployment.md.
minimumLimaVersion: 1.1.0
base:
  - template://_images/debian-13
cpus: 4
memory: 8GiB
disk: 100GiB
mounts:
  - location: "~" # read-only, for the checkout
containerd:
  system: false
  user: false
provision:
  - mode: system
    script: |
      #!/bin/sh
      command -v git || { apt-get update && apt-get install -y git; }
portForwards:
  - guestPort: 8700
    hostPort: 8700
