# A board's kernel, cross-compiled. The targets are kernel, and these, which compile no kernel: config, tree, and
# tree-check, which gives what dtbs_check says of the tree.
ARG BUILDER
# A local image with the board's inputs under /additions: see components/monok8s_pulumi/build/kernel.py.
ARG INPUTS
# The same, with Debian's packages as the lock file pins them. A kernel from git has no LINUX.
ARG BUSYBOX
ARG LINUX=no-additions

FROM scratch AS no-additions
WORKDIR /additions

FROM ${INPUTS} AS inputs

FROM ${BUSYBOX} AS busybox-package

FROM ${LINUX} AS linux-package

FROM ${BUILDER} AS tools
ENV DEBIAN_FRONTEND=noninteractive GIT_SSL_CAINFO=/etc/workstation-ca.pem CCACHE_DIR=/cache CCACHE_MAXSIZE=5G
RUN apt-get update -qq \
 && apt-get install -qq --no-install-recommends bc bison ccache cpio device-tree-compiler flex gcc git kmod libc6-dev \
        libelf-dev libssl-dev make pahole patch python3 xz-utils >/dev/null

FROM tools AS linux
COPY kernel/fetch.py /src/
COPY --from=inputs /additions/source.json /
RUN --mount=from=linux-package,source=/additions,target=/mnt python3 /src/fetch.py /source.json /linux

FROM tools AS vendor
COPY kernel/fetch.py /src/
COPY --from=inputs /additions/vendor.json /
RUN python3 /src/fetch.py /vendor.json /vendor

FROM linux AS compiler
ARG ARCHITECTURE
ENV ARCHITECTURE=${ARCHITECTURE}
RUN apt-get update -qq \
 && apt-get install -qq --no-install-recommends \
        "gcc-$(echo "$ARCHITECTURE" | sed s/amd64/x86-64/\;s/arm64/aarch64/)-linux-gnu" >/dev/null
RUN --mount=from=busybox-package,source=/additions,target=/mnt dpkg-deb -x /mnt/busybox-static.deb /rescue
COPY kernel/build.py /src/

FROM compiler AS patches
COPY --from=inputs /additions/patch /board
RUN --mount=from=vendor,source=/vendor,target=/vendor python3 /src/build.py gather-patches

# Only the patches come in, so the rest of the vendor's repository may change at no cost.
FROM compiler AS patched
RUN --mount=from=patches,source=/out,target=/patches python3 /src/build.py patch

FROM patched AS configure
COPY kernel/check.py /src/
COPY --from=inputs /additions/configure /board
RUN python3 /src/build.py configure

FROM scratch AS config
COPY --from=configure /out /kernel

# Only the resolved configuration comes in, so boards that resolve to the same one share this stage.
FROM patched AS compile
COPY --from=configure /out/config /config
COPY kernel/rescue-init /rescue/init
RUN --mount=type=cache,id=monok8s-ccache,target=/cache python3 /src/build.py compile

FROM patched AS device-tree
COPY kernel/devicetree.py /src/
COPY --from=inputs /additions/device-tree /board
RUN --mount=from=vendor,source=/vendor,target=/vendor python3 -B /src/devicetree.py compile

FROM scratch AS tree
COPY --from=device-tree /out /kernel

# Debian 13 does not package it.
FROM patched AS dt-schema
RUN apt-get update -qq \
 && apt-get install -qq --no-install-recommends python3-attr python3-libfdt python3-pip python3-pyrsistent \
        python3-rfc3987 python3-ruamel.yaml >/dev/null \
 && pip install -q --break-system-packages --root-user-action=ignore --cert=/etc/workstation-ca.pem --no-deps \
        dtschema==2024.11 jsonschema==4.17.3
COPY kernel/devicetree.py /src/
RUN python3 -B /src/devicetree.py schemas

FROM dt-schema AS dtbs-check
COPY --from=device-tree /out /tree
RUN python3 -B /src/devicetree.py check

FROM scratch AS tree-check
COPY --from=dtbs-check /out /kernel

FROM scratch AS kernel
COPY --from=compile /out /kernel
COPY --from=device-tree /out /kernel
