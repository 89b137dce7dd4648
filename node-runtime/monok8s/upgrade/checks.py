from collections.abc import Iterable, Iterator
from http import HTTPStatus

from monok8s.kube.api import Api, ApiFailure
from monok8s.model.policy import CHECKED_KINDS, HealthCheck
from monok8s.upgrade.rules import health
from monok8s.upgrade.rules.state import Finding


def findings(api: Api, checks: Iterable[HealthCheck]) -> Iterator[Finding]:
    """A check that cannot be made does not hold."""
    for check in checks:
        version = check.api_version or CHECKED_KINDS.get(check.kind, "v1")
        try:
            found = api.objects(version, check.kind, check.namespace or "default", check.name, check.selector.text)
            text = health.finding(check, found)
        except ApiFailure as failure:
            if not failure.code:
                raise
            text = f"{health.described(check)} cannot be read: {failure}"
            if failure.code == HTTPStatus.FORBIDDEN:
                text += f". Bind the ServiceAccount {api.namespace}/monok8s-controller to a role that lists it"
        if text:
            yield Finding(text, check.timeout)
