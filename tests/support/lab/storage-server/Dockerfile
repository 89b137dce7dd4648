# An NFS export and an iSCSI disk, both served from user space, so the host's kernel needs neither.
ARG BUILDER

FROM ${BUILDER}
RUN apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        nfs-ganesha nfs-ganesha-mem tgt >/dev/null
COPY ganesha.conf /etc/ganesha/
COPY serve /
CMD ["sh", "/serve"]
