"""Installs the optional add-ons that are on, and removes the others."""

import logging
from functools import partial

from monok8s.addons import registry
from monok8s.base.documents import Document
from monok8s.base.errors import Failure
from monok8s.base.retry import once_reachable, wait
from monok8s.kube.api import Object
from monok8s_pulumi.kube import access, addons

log = logging.getLogger(__name__)
_APPLY_TIME, _START_TIME = 60, 600


class AddonsRequest(Document, frozen=True, kw_only=True):
    kubeconfig: str
    wanted: dict[str, list[Object]]
    # New whenever the cluster lacks something, since Pulumi runs a step only for a new request.
    stamp: str = ""


def apply(request: AddonsRequest) -> None:
    api = access.connect(request.kubeconfig)
    unwanted = once_reachable(lambda: addons.installed(api)) - request.wanted.keys()
    for addon in (addon for addon in reversed(registry.OPTIONAL) if addon.name in unwanted):
        log.info("removing the add-on %s", addon.name)
        addons.remove(api, addon)
    for name, manifests in request.wanted.items():
        log.info("applying the add-on %s", name)
        addons.missing(api, name, manifests)
        for manifest in manifests:
            # A new CRD's kind is not served at once.
            wait(partial(addons.apply, api, manifest), _APPLY_TIME, quiet=True)
    if request.stamp != addons.stamp(api):
        addons.set_stamp(api, request.stamp)
    if not request.wanted:
        return
    log.info("waiting for the add-ons to start")
    try:
        wait(lambda: ", ".join(addons.unready(api, request.wanted)), _START_TIME, interval=1, quiet=True)
    except Failure as failure:
        raise Failure(f"the add-ons have not started: {failure}. See `kubectl get pods --all-namespaces`") from None
    log.info("applied %s", ", ".join(request.wanted))
