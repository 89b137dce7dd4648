# Kubernetes' e2e suite, and stand-ins for the images that its conformance tests run. images.py names the stages.
ARG BUILDER
# The stage kubernetes-module of image/Dockerfile.
ARG MODULE

FROM ${MODULE} AS compiled
ARG KUBERNETES
COPY compile.py /module/
RUN --mount=type=cache,id=monok8s-go,target=/cache cd /module && python3 compile.py "$KUBERNETES" /out

FROM scratch AS suite
COPY --from=compiled /out/suite /suite

# The stand-ins share this layer.
FROM ${BUILDER} AS base
RUN apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        bind9-dnsutils busybox curl iproute2 netbase netcat-openbsd nginx passwd procps socat >/dev/null \
 && rm -rf /var/lib/apt/lists/*
CMD ["sh"]

# Tests expect BusyBox's words from /bin/sh. From `sh` they expect variables with a dash in their names, which Debian's
# BusyBox drops and bash hands on.
FROM base AS busybox
RUN busybox --install -s /usr/local/bin && ln -sf /bin/bash /usr/local/bin/sh \
 && ln -sf busybox /bin/sh && ln -s busybox /bin/sysctl

FROM base AS nginx
RUN printf 'server { listen 80; listen [::]:80; root /usr/share/nginx/html; }\n' > /etc/nginx/sites-enabled/default
CMD ["nginx", "-g", "daemon off;"]

FROM busybox AS agnhost
COPY --from=compiled /out/agnhost /
RUN rm /usr/local/bin/nc /usr/local/bin/ip && ln -s agnhost /agnhost-2 && mkdir /uploads \
 && groupadd --gid=50000 group-defined-in-image \
 && useradd --uid=1000 --groups=group-defined-in-image user-defined-in-image
ENTRYPOINT ["/agnhost"]
CMD ["pause"]

FROM agnhost AS nautilus
COPY --from=compiled /out/nautilus /
CMD ["test-webserver"]

FROM agnhost AS kitten
COPY --from=compiled /out/kitten /
CMD ["test-webserver"]

FROM base AS nonewprivs
COPY --from=compiled /out/nonewprivs /usr/local/bin/nnp
RUN chmod u+s /usr/local/bin/nnp
CMD ["nnp"]

FROM base AS sample-apiserver
COPY --from=compiled /out/sample-apiserver /
ENTRYPOINT ["/sample-apiserver"]
CMD []
