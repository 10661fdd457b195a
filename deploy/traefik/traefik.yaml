# Traefik 3 as a reverse proxy for a tool server. It requests a decision from toolcap for each call. Run
#   toolcap serve --rules rules.yaml ...
#   traefik --configfile traefik.yaml
# in this directory. While toolcap is down, every call gets a 500.
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  gateway:
    address: 127.0.0.1:8000
providers:
  file: { filename: routes.yaml }
